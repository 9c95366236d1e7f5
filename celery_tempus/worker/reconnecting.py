"""Keeps a worker alive through a restart of Redis while it holds unacknowledged messages.

Celery uses the lost connection again, to close it and for late acknowledgements. kombu has torn it down by
then and raises AttributeError, which Celery takes for fatal.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any


def shield(consumer: Any) -> None:
    clean_up, schedule = consumer.on_connection_error_after_connected, consumer.call_soon_ack

    def on_connection_error(error: Exception) -> None:
        consumer.connection.close = partial(_quietly, consumer.connection.close)
        clean_up(error)

    consumer.on_connection_error_after_connected = on_connection_error
    consumer.call_soon_ack = partial(schedule, _quietly)


def _quietly(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    with suppress(AttributeError):
        call(*args, **kwargs)
