"""What a worker's consumer does or tells only since Celery 5.7."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from kombu import Message

from celery_tempus.celery_hooks.versions import VERSION

logger = logging.getLogger("celery_tempus")


def wrap_acknowledgements(
    consumer: Any, wrapper: Callable[..., Any], is_run: Callable[[Message], bool]
) -> None:
    """Have `wrapper` make each call that acknowledges or rejects a message, and a run's without delay.

    Before 5.7 a consumer without an event loop, as under gevent, acknowledges up to two seconds late, and
    never if it is stopped first. The broker would then deliver a claimed run once more.
    """
    if VERSION >= (5, 7):
        consumer.call_soon_ack = partial(consumer.call_soon_ack, wrapper)
        return
    call_soon, create_handler = consumer.call_soon, consumer.create_task_handler

    def call_soon_ack(acknowledge: Any, *args: Any, **kwargs: Any) -> None:
        if consumer.hub or not is_run(acknowledge.__self__):
            call_soon(wrapper, acknowledge, *args, **kwargs)
            return
        try:
            wrapper(acknowledge, *args, **kwargs)
        except Exception:
            logger.exception("A run's message could not be acknowledged.")

    def create_task_handler() -> Any:
        consumer.call_soon = call_soon_ack  # the handler keeps it, and uses it for nothing else
        try:
            return create_handler()
        finally:
            consumer.call_soon = call_soon

    consumer.create_task_handler = create_task_handler


def has_fixed_prefetch(consumer: Any) -> bool:
    """Whether raising the prefetch count has no effect, as with RabbitMQ's quorum queues."""
    if consumer.connection is None or consumer.connection.transport.driver_type != "amqp":
        return False
    if VERSION >= (5, 7):
        return consumer.qos_global is False
    return inspect.getclosurevars(consumer.qos.callback).nonlocals.get("qos_global") is False
