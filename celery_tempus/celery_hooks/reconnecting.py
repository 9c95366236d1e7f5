"""Keeps a worker alive, and its messages moving, when it has lost its broker and found it again."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from celery.worker import state
from kombu import Message

from celery_tempus.celery_hooks.consumers import wrap_acknowledgements
from celery_tempus.celery_hooks.versions import VERSION


def shield(consumer: Any, is_run: Callable[[Message], bool]) -> None:
    """Wrap the consumer's own handling of a lost connection, for which Celery has no signal or step."""
    clean_up = consumer.on_connection_error_after_connected

    def on_connection_error(error: Exception) -> None:
        consumer.connection.close = partial(_quietly, consumer.connection.close)
        clean_up(error)

    # Celery uses the lost connection again, to close it and for late acknowledgements. On Redis kombu has
    # torn it down by then and raises AttributeError, which Celery takes for fatal.
    consumer.on_connection_error_after_connected = on_connection_error
    wrap_acknowledgements(consumer, _quietly, is_run)
    if VERSION < (5, 7):
        consumer.on_close = partial(_forget_reserved, consumer.on_close)
    # Celery restores the prefetch count from the thread or greenlet that acknowledges. That one would read
    # the consumer's socket, and wait for ever for an answer that the event loop has taken.
    restore = consumer._restore_prefetch_count_after_connection_restart
    consumer._restore_prefetch_count_after_connection_restart = partial(consumer.call_soon, restore)


def _forget_reserved(close: Callable[[], None]) -> None:
    """Celery would keep the requests that it drops, and each one's next message would pass for a copy."""
    for request in set(state.reserved_requests) - set(state.active_requests):
        state.requests.pop(request.id, None)
    close()


def _quietly(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    with suppress(AttributeError):
        call(*args, **kwargs)
