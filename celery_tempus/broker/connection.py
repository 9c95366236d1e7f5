"""A broker connection of our own, on which every call has a timeout."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded
from kombu import Connection, Producer

from celery_tempus.broker.error_kinds import is_outage
from celery_tempus.celery_hooks.google_pubsub import AwaitedPublisher
from celery_tempus.celery_hooks.transports import redis_ping, reuse_redis_client
from celery_tempus.errors import BrokerUnavailable
from celery_tempus.model.passwords import hide_passwords
from celery_tempus.model.text import describe_error

TIMEOUT = 3
_TRUSTED_FOR = 1.0  # after a ping


def bounded_connection(app: Celery) -> Connection:
    """A connection to the app's broker on which nothing waits or retries for long."""
    limits: dict[str, Any] = {}
    with app.connection_for_write() as probe:
        driver = probe.transport.driver_type
    if driver == "redis":
        limits = {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT, "retry_on_timeout": False}
        # Or reading a reply would put back the workers' unacknowledged messages, by our clock and timeout.
        limits["ack_emulation"] = False
    elif driver == "amqp":
        # Without confirms, a message that RabbitMQ never took would count as published.
        limits = {"confirm_publish": True, "read_timeout": TIMEOUT, "write_timeout": TIMEOUT}
    elif driver == "sqs":
        # boto would wait for a minute, and repeat a request whose answer it has lost.
        given = app.conf.broker_transport_options.get("client-config") or {}
        timeouts = {"connect_timeout": TIMEOUT, "read_timeout": TIMEOUT}
        limits = {"client-config": {**given, **timeouts, "retries": {"total_max_attempts": 1}}}
    # SQLAlchemy's transport hands its options to the engine, which refuses these.
    if driver != "sql":
        limits["max_retries"] = 0
    # Nothing drives heartbeats on a connection that only publishes.
    return app.connection_for_write(transport_options=limits, connect_timeout=TIMEOUT, heartbeat=0)


class Broker:
    """One connection for publishing and for asking about queues. It is made anew after any failure."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._connection: Connection | None = None
        self._producer: Producer | None = None
        self._pinged_at = float("-inf")

    def producer(self, is_doubt_harmless: bool = False) -> Producer:
        """Return a producer that has just answered a ping, since a publish that fails is in doubt.

        With `is_doubt_harmless`, as for a sealed message, a ping of the last second will do.
        """
        if (
            self._producer is not None
            and is_doubt_harmless
            and time.monotonic() - self._pinged_at < _TRUSTED_FOR
        ):
            return self._producer
        self._pinged_at = time.monotonic()
        if self._producer is not None:
            try:
                _ping(self._producer)
            except SoftTimeLimitExceeded:
                raise  # of a task that calls another
            except Exception:
                self.drop()
        if self._producer is None:
            connection = self._connection = self._connection or bounded_connection(self._app)
            try:
                connection.ensure_connection(max_retries=0, timeout=TIMEOUT)
                channel = connection.default_channel
                if connection.transport.driver_type == "gcpubsub":
                    channel.publisher = AwaitedPublisher(channel.publisher, TIMEOUT)
                elif connection.transport.driver_type == "redis":
                    reuse_redis_client(channel)
                self._producer = self._app.amqp.Producer(channel, auto_declare=False)
                _ping(self._producer)
            except SoftTimeLimitExceeded:
                raise
            except Exception as error:
                self.drop()
                connection.maybe_switch_next()  # the next try goes to the next of several brokers
                raise self.unavailable(describe_error(error)) from None
        return self._producer

    @contextmanager
    def inspecting(self) -> Iterator[Connection]:
        """Lend the connection for questions about queues, and turn an outage into BrokerUnavailable."""
        connection = self.producer().connection
        try:
            yield connection
        except Exception as error:
            self.drop()
            if is_outage(error, connection):
                raise self.unavailable(describe_error(error)) from None
            raise

    def unavailable(self, cause: object) -> BrokerUnavailable:
        where = hide_passwords(self._connection.as_uri()) if self._connection else ""
        return BrokerUnavailable(f"The broker at {where} is not available: {cause}")

    def drop(self) -> None:
        """Forget the connection without waiting for the other end."""
        self._producer = None
        if self._connection:
            with suppress(Exception):
                self._connection.collect(socket_timeout=0.1)

    def close(self) -> None:
        if self._connection and self._producer:
            with suppress(Exception):
                self._connection.release()
        self._connection = self._producer = None


def _ping(producer: Producer) -> None:
    driver, channel = producer.connection.transport.driver_type, producer.channel
    if driver == "redis":
        redis_ping(channel)
    elif driver == "amqp":
        channel.basic_qos(0, 0, False)
