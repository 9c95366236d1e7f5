"""Keeps runs' messages unacknowledged, and out of the pool, while the database does not answer."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from celery.worker import state

if TYPE_CHECKING:
    from celery_tempus.worker.delivery import Delivery

_LOOK_EVERY = 0.25
_MOST_EXTRA_PREFETCH = 1000
_LONGEST = 600  # RabbitMQ closes a channel that keeps a message for half an hour
_LONGEST_WITH_FIXED_PREFETCH = 1


class HeldMessages:
    """They wait as Celery's own messages with an ETA do, and the prefetch count is raised for each."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._deliveries: set[Delivery] = set()  # including those that are on their way back into the pool
        self._extra_prefetch = 0
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)

    @property
    def run_ids(self) -> list[str]:
        return [delivery.request.id for delivery in list(self._deliveries)]

    def attach(self, hub: Any) -> None:
        hub.add_reader(self._woken, os.read, self._woken, 4096)

    def wake_event_loop(self) -> None:
        """Have it do what another thread has left for it, now instead of at its next event."""
        if self._consumer.hub:
            with suppress(BlockingIOError):
                os.write(self._wake, b".")

    def hold(self, delivery: Delivery) -> None:
        self._deliveries.add(delivery)
        delivery.held_since = delivery.held_since or time.monotonic()
        qos = self._consumer.qos if self._extra_prefetch < _MOST_EXTRA_PREFETCH else None
        if qos:
            self._extra_prefetch += 1
            qos.increment_eventually()
        self._consumer.timer.call_after(_LOOK_EVERY, self._look, (delivery, qos))
        self.wake_event_loop()

    def forget(self, delivery: Delivery) -> None:
        self._deliveries.discard(delivery)

    def leave_to_the_broker(self) -> None:
        """The connection is closing, so the broker will deliver these messages again."""
        for delivery in list(self._deliveries):
            delivery.leave_to_the_broker()

    def _look(self, delivery: Delivery, qos: Any) -> None:
        if delivery in self._deliveries:
            is_too_long = time.monotonic() - delivery.held_since > self._longest()
            if delivery.is_worth_offering and not (is_too_long and delivery.has_failed_to_claim):
                state.task_reserved(delivery.request)
                self._restore_prefetch(qos)
                self._consumer.on_task_request(delivery.request)
                return
            if not (is_too_long and delivery.claim.needs_claim):
                self._consumer.timer.call_after(_LOOK_EVERY, self._look, (delivery, qos))
                return
            delivery.give_back()
        self._restore_prefetch(qos)

    def _restore_prefetch(self, qos: Any) -> None:
        if qos:
            self._extra_prefetch -= 1
            qos.decrement_eventually()

    def _longest(self) -> float:
        """With quorum queues the prefetch count cannot be raised, so held messages would block all others."""
        connection = self._consumer.connection
        is_amqp = connection is not None and connection.transport.driver_type == "amqp"
        is_fixed = is_amqp and getattr(self._consumer, "qos_global", None) is False
        return _LONGEST_WITH_FIXED_PREFETCH if is_fixed else _LONGEST
