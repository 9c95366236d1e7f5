"""Asks the broker how long a queue is and who consumes it, since a worker without Tempus registers nowhere.

The answers decide when a message is sent and of which kind. Nothing's safety rests on them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from celery import Celery
from kombu import Connection
from kombu.exceptions import ChannelError

from celery_tempus.celery_hooks.transports import count_redis_subscribers, sqs_depth
from celery_tempus.model.run_header import HEADER
from celery_tempus.model.text import as_name

_WAIT_FOR_REPLIES = 1.0
_TELL_THEIR_DEPTH = ("amqp", "redis", "sql", "filesystem", "memory", "mongodb")


class QueueState(NamedTuple):
    """What the broker says of one queue."""

    depth: int | None  # None where the broker cannot tell
    consumers: int  # only RabbitMQ counts them


@dataclass(frozen=True, slots=True)
class ConsumerSurvey:
    """What the workers answered to Celery's `active_queues` command."""

    driver: str
    answered: list[str]  # hostnames
    foreign: set[str]  # queues on which a worker answered that does not report to this store
    listeners: int | None  # how many workers heard the question, where the broker can tell
    consumed: frozenset[str] = frozenset()  # queues on which any worker answered

    def shows_no_consumer(self, queue: str, state: QueueState) -> bool:
        if self.driver == "amqp":
            return state.consumers == 0
        return (
            self.listeners is not None and self.listeners <= len(self.answered) and queue not in self.consumed
        )


def survey_consumers(app: Celery, connection: Connection, store_id: str) -> ConsumerSurvey:
    """Ask every worker for its queues, and wait a second for the answers."""
    driver = connection.transport.driver_type
    if driver not in ("redis", "amqp") or not app.conf.worker_enable_remote_control:
        return ConsumerSurvey(driver, [], set(), None)
    mailbox = app.control.mailbox(connection)
    mailbox.producer_pool = None  # the app's own producers have no timeouts
    listeners = (
        count_redis_subscribers(connection.default_channel, mailbox.exchange.name)
        if driver == "redis"
        else None
    )
    replies = [] if listeners == 0 else mailbox.multi_call("active_queues", timeout=_WAIT_FOR_REPLIES)
    answers = [
        (name, queues) for reply in replies for name, queues in reply.items() if isinstance(queues, list)
    ]
    # A Tempus worker that has yet to reach its database names no store, and starts no run either.
    foreign = {
        as_name(queue["name"])
        for _, queues in answers
        for queue in queues
        if queue.get(HEADER) not in (store_id, "")
    }
    consumed = frozenset(as_name(queue["name"]) for _, queues in answers for queue in queues)
    return ConsumerSurvey(driver, [as_name(name) for name, _ in answers], foreign, listeners, consumed)


def look_at(connection: Connection, queue: str) -> QueueState:
    """Count a queue's messages without creating it."""
    driver = connection.transport.driver_type
    if driver == "sqs":
        return QueueState(sqs_depth(connection.default_channel, queue), 0)
    if driver not in _TELL_THEIR_DEPTH:
        return QueueState(None, 0)
    with connection.channel() as channel:  # RabbitMQ closes the channel if the queue is missing
        try:
            # Declaring creates nothing on Redis, and a passive one ignores `global_keyprefix` there.
            _, depth, consumers = channel.queue_declare(queue, passive=driver == "amqp")
        except ChannelError as error:
            if str(error.reply_code) != "404":
                raise
            return QueueState(0, 0)
    return QueueState(depth, consumers)
