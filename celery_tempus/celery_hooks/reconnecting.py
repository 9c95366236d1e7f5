"""Keeps a worker alive, and its messages moving, when it has lost its broker and found it again."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any


def shield(consumer: Any) -> None:
    """Wrap the consumer's own handling of a lost connection, for which Celery has no signal or step."""
    clean_up, schedule = consumer.on_connection_error_after_connected, consumer.call_soon_ack

    def on_connection_error(error: Exception) -> None:
        consumer.connection.close = partial(_quietly, consumer.connection.close)
        clean_up(error)

    # Celery uses the lost connection again, to close it and for late acknowledgements. On Redis kombu has
    # torn it down by then and raises AttributeError, which Celery takes for fatal.
    consumer.on_connection_error_after_connected = on_connection_error
    consumer.call_soon_ack = partial(schedule, _quietly)
    # Celery restores the prefetch count from the thread or greenlet that acknowledges. That one would read
    # the consumer's socket, and wait for ever for an answer that the event loop has taken.
    restore = consumer._restore_prefetch_count_after_connection_restart
    consumer._restore_prefetch_count_after_connection_restart = partial(consumer.call_soon, restore)


def _quietly(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    with suppress(AttributeError):
        call(*args, **kwargs)
