"""What kombu's Redis and SQS transports can do and keep private."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kombu import Producer


def redis_client(channel: Any) -> Any:
    """A client with the channel's key prefix. The public `client` may be in the middle of a blocking read."""
    client = vars(channel).get("tempus_client")  # kept, since making one is slow
    if client is None or client.connection_pool is not channel.pool:
        client = channel.tempus_client = channel._create_client()
    return client


def count_redis_subscribers(channel: Any, exchange: str) -> int:
    """How many workers listen to a fanout exchange. Publishing through kombu throws that number away."""
    return int(
        redis_client(channel).publish(channel._get_publish_topic(exchange, ""), "")
    )  # kombu ignores ""


def can_collect_commands(producer: Producer) -> bool:
    return bool(producer.connection.transport.driver_type == "redis" and producer.supports_batch_publish)


@contextmanager
def collecting_commands(producer: Producer, commands: list[tuple[Any, ...]]) -> Iterator[None]:
    """Have the producer append its Redis commands to a list in place of sending them.

    The public `Producer.batch` cannot say which message a refusal was for, or add a command of ours.
    """

    class Collector:
        def publish(self, channel: Any, message: Any, **options: Any) -> Any:
            return channel.basic_publish(message, _publish_batch=self, **options)

        def add(self, *command: Any) -> None:
            commands.append(command)

    producer._batch_local.current = Collector()
    try:
        yield
    finally:
        del producer._batch_local.current


def sqs_depth(channel: Any, queue: str) -> int:
    """Count an SQS queue's messages. The public `queue_declare` creates a queue that is missing."""
    from kombu.transport.SQS import DoesNotExistQueueException, UndefinedQueueException

    try:
        channel._resolve_queue_url(queue)
    except (DoesNotExistQueueException, UndefinedQueueException):
        return 0
    return int(channel._size(queue))
