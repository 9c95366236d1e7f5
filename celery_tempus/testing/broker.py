"""A broker for one test. It keeps each task message until the manual clock reaches its ETA."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Collection
from datetime import datetime
from itertools import count
from typing import Any

from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu import Connection, Message
from kombu.transport import memory, virtual

from celery_tempus.celery_hooks.sandboxing import DivertedChannel
from celery_tempus.db.clock import Clock

Payload = dict[str, Any]

_POLL = 0.002
_LONGEST_DRAIN = 0.01  # a worker acknowledges messages, and notices a stop, only between two drains


class Broker:
    """The sandbox's broker: a heap of messages, ordered by their ETA."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiting: list[tuple[datetime, int, str, Payload]] = []
        self._numbers = count()
        self._lock = threading.RLock()
        self._consumed: Collection[str] | None = None
        self.unacknowledged = 0  # of the messages that a real worker was given
        self._transport = _private_transport(self)
        self._channel = self.connect().default_channel

    def connect(self, *_: Any, **__: Any) -> Connection:
        return Connection(transport=self._transport, transport_options={"polling_interval": _POLL})

    def hand_over(self, queues: Collection[str] | None) -> None:
        """A real worker consumes these queues from now on. With None, messages wait for `take` again."""
        self._consumed = queues
        self.unacknowledged = 0
        self.release()

    def put(self, queue: str, payload: Payload) -> None:
        eta = _moment(payload["headers"].get("eta")) or self._clock.now()
        with self._lock:
            heapq.heappush(self._waiting, (eta, next(self._numbers), queue, payload))
        self.release()

    def release(self) -> None:
        """Give the real worker, if there is one, what is due."""
        with self._lock:
            while self._consumed is not None and (due := self._pop()):
                queue, payload = due
                payload["headers"].update(eta=None, expires=None)  # it would judge them by the wall clock
                self.unacknowledged += queue in self._consumed
                self._channel.deliver(queue, payload)

    def acknowledge(self) -> None:
        with self._lock:
            self.unacknowledged = max(self.unacknowledged - 1, 0)

    def __len__(self) -> int:
        return len(self._waiting)

    def take(self) -> Message | None:
        due = self._pop()
        return self._channel.message_to_python(due[1]) if due else None

    def next_eta(self) -> datetime | None:
        with self._lock:
            return self._waiting[0][0] if self._waiting else None

    def _pop(self) -> tuple[str, Payload] | None:
        now = self._clock.now()
        with self._lock:
            while self._waiting and self._waiting[0][0] <= now:
                _, _, queue, payload = heapq.heappop(self._waiting)
                expires = _moment(payload["headers"].get("expires"))
                if expires is None or now <= expires:
                    return queue, payload
        return None


def _moment(text: str | None) -> datetime | None:
    return maybe_make_aware(maybe_iso8601(text)) if text else None


def _private_transport(broker: Broker) -> type:
    """kombu keeps a memory transport's queues on its classes, so each test gets classes of its own."""

    class PrivateChannel(DivertedChannel):
        queues: dict[str, Any] = {}  # noqa: RUF012

        def divert(self, queue: str, message: Payload) -> None:
            if message["properties"].get("correlation_id"):  # events and control replies have none
                broker.put(queue, message)
            else:
                self.deliver(queue, message)

        def basic_ack(self, *args: Any, **options: Any) -> None:
            super().basic_ack(*args, **options)
            broker.acknowledge()

        def basic_reject(self, *args: Any, **options: Any) -> None:
            super().basic_reject(*args, **options)
            broker.acknowledge()

    class PrivateTransport(memory.Transport):  # type: ignore[misc]
        Channel = PrivateChannel
        global_state = virtual.BrokerState()

        def drain_events(self, connection: Any, timeout: float | None = None) -> Any:
            return super().drain_events(connection, timeout and min(timeout, _LONGEST_DRAIN))

    return PrivateTransport
