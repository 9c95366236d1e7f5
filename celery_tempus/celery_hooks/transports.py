"""What kombu's Redis and SQS transports can do and keep private."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import FunctionType
from typing import Any

from kombu import Producer


def redis_client(channel: Any) -> Any:
    """A client with the channel's key prefix. The public `client` may be in the middle of a blocking read."""
    client = vars(channel).get("tempus_client")  # kept, since making one is slow
    if client is None or client.connection_pool is not channel.pool:
        client = channel.tempus_client = type(channel)._create_client(channel)
    return client


def reuse_redis_client(channel: Any) -> None:
    """Keep a channel that only publishes from making a new client for each message."""
    create = channel._create_client
    channel._create_client = lambda asynchronous=False: (
        create(True) if asynchronous else redis_client(channel)
    )


def redis_ping(channel: Any) -> None:
    channel.tempus_connection = None
    redis_client(channel).ping()


def redis_push(channel: Any, key: str, message: str) -> None:
    """Push a message on the connection that `redis_ping` has tried. Only one thread may use the channel.

    The client's layers and its pool take longer than Redis does.
    """
    if channel.tempus_connection is None:
        with channel.Client(connection_pool=channel.pool, single_connection_client=True) as client:
            channel.tempus_connection = client.connection  # it goes back to the pool, which keeps it open
    channel.tempus_connection.send_command("LPUSH", f"{channel.global_keyprefix}{key}", message)
    channel.tempus_connection.read_response()


def count_redis_subscribers(channel: Any, exchange: str) -> int:
    """How many workers listen to a fanout exchange. Publishing through kombu throws that number away."""
    return int(
        redis_client(channel).publish(channel._get_publish_topic(exchange, ""), "")
    )  # kombu ignores ""


def redis_pipeline(channel: Any, atomically: bool) -> Any:
    """A pipeline with the channel's key prefix, which kombu adds to PEXPIRE only since 5.7."""
    pipeline = redis_client(channel).pipeline(transaction=atomically)
    if channel.global_keyprefix:
        pipeline.PREFIXED_SIMPLE_COMMANDS = [*pipeline.PREFIXED_SIMPLE_COMMANDS, "PEXPIRE"]
    return pipeline


def can_collect_commands(producer: Producer) -> bool:
    """True on Redis, unless kombu knows that its client repeats commands. It tells since 5.7."""
    is_redis = producer.connection.transport.driver_type == "redis"
    return bool(is_redis and getattr(producer, "supports_batch_publish", True))


def publishes_as_kombu_does(producer: Producer) -> bool:
    """Whether no code but kombu's is between `publish` and Redis. Tracers patch the private methods too."""
    kind, channel = type(producer), type(producer.channel)
    methods = [kind.publish, kind._publish, kind._prepare]
    methods += [channel.prepare_message, channel.basic_publish, channel._put]
    return "publish" not in vars(producer) and all(
        type(method) is FunctionType and method.__globals__.get("__name__", "").startswith("kombu.")
        for method in methods
    )


@contextmanager
def collecting_commands(producer: Producer, commands: list[tuple[Any, ...]]) -> Iterator[None]:
    """Have the producer append its messages' Redis commands to a list in place of sending them.

    kombu 5.7's `Producer.batch` cannot say which message a refusal was for, or add a command of ours.
    """
    channel, collector = producer.channel, _Collector(commands)

    def collected(put: Callable[..., None], *args: Any, **options: Any) -> None:
        # Only for the length of a put, since declaring a queue and routing need Redis's answers.
        channel.conn_or_acquire = collector.itself
        try:
            put(*args, **options)
        finally:
            del channel.conn_or_acquire

    channel._put = partial(collected, channel._put)
    channel._put_fanout = partial(collected, channel._put_fanout)
    try:
        yield
    finally:
        del channel._put, channel._put_fanout


class _Collector:
    """Stands in for a Redis client and its pipeline, with the commands that kombu puts a message with."""

    def __init__(self, commands: list[tuple[Any, ...]]) -> None:
        self._commands = commands

    def itself(self) -> nullcontext[_Collector]:
        return nullcontext(self)

    pipeline = itself

    def execute(self) -> None:
        """Send nothing yet."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: self._commands.append((name, *arguments))


def sqs_depth(channel: Any, queue: str) -> int:
    """Count an SQS queue's messages. The public `queue_declare` creates a queue that is missing."""
    name = channel.canonical_queue_name(queue)
    if name not in channel._queue_cache:
        channel._update_queue_cache(name)
    return int(channel._size(queue)) if name in channel._queue_cache else 0
