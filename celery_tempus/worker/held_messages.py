"""Keeps runs' messages unacknowledged, and out of the pool, while the database does not answer."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from typing import Any, Protocol

from celery.worker import state
from celery.worker.request import Request

from celery_tempus.celery_hooks.consumers import has_fixed_prefetch

_LOOK_EVERY = 0.25
_MOST = 1000  # beyond that, sealed messages are dropped at once
_LONGEST = 600  # RabbitMQ closes a channel that keeps a message for half an hour
_LONGEST_WITH_FIXED_PREFETCH = 1


class Held(Protocol):
    """A message that was told to wait."""

    request: Request
    held_since: float

    @property
    def is_worth_offering(self) -> bool:
        """Whether the pool, given the message again, could get another answer for it."""

    @property
    def can_be_given_back(self) -> bool:
        """Whether dropping the message would only delay its run."""

    def give_back(self) -> None:
        """Drop the message, and have its run sent again."""


class HeldMessages:
    """Holds messages as Celery holds those with an ETA: the prefetch count is raised for each."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._held: dict[Held, Any] = {}  # each with the QoS whose count was raised
        self._lock = threading.Lock()
        self._timer_entry: Any = None
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)

    @property
    def run_ids(self) -> list[str]:
        return [message.request.id for message in list(self._held)]

    def attach(self, hub: Any) -> None:
        hub.add_reader(self._woken, os.read, self._woken, 4096)

    def wake_event_loop(self) -> None:
        """Have it do what another thread has left for it, now instead of at its next event."""
        if self._consumer.hub:
            with suppress(BlockingIOError):
                os.write(self._wake, b".")

    def hold(self, message: Held) -> None:
        if len(self._held) >= _MOST and message.can_be_given_back:
            message.give_back()
            return
        message.held_since = message.held_since or time.monotonic()
        self._consumer.qos.increment_eventually()
        self._held[message] = self._consumer.qos
        self._look_soon()
        self.wake_event_loop()

    def forget(self, message: Held) -> bool:
        """Stop holding a message. Returns whether it was held."""
        qos = self._held.pop(message, None)
        if qos is not None:
            qos.decrement_eventually()
        return qos is not None

    def cancel_timer(self) -> None:
        """Cancel the timer, since a consumer that loses its connection may lose its timers too."""
        with self._lock:
            entry, self._timer_entry = self._timer_entry, None
        if entry:
            entry.cancel()

    def _look_soon(self) -> None:
        # One timer for all, since kombu's loop runs only ten in each of its turns.
        with self._lock:
            if self._held and self._timer_entry is None:
                self._timer_entry = self._consumer.timer.call_after(_LOOK_EVERY, self._look)

    def _look(self) -> None:
        self._timer_entry = None
        too_old = time.monotonic() - self._longest()
        try:
            for message in list(self._held):
                if message.held_since < too_old and message.can_be_given_back:
                    message.give_back()
                elif message.is_worth_offering and self.forget(message):
                    state.task_reserved(message.request)
                    self._consumer.on_task_request(message.request)
        finally:
            self._look_soon()

    def _longest(self) -> float:
        """How long a message may be held. On quorum queues the prefetch count is fixed, so not for long."""
        return _LONGEST_WITH_FIXED_PREFETCH if has_fixed_prefetch(self._consumer) else _LONGEST
