"""Tracks since when some beat has been scheduling, to tell a run that is late from one that was missed."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta

from celery_tempus.db.transaction import Row
from celery_tempus.model.timing import longest_gap


class SchedulingUptime:
    """Keeps the time since which some beat has scheduled without a break."""

    def __init__(self, grace: timedelta) -> None:
        self._grace = grace
        self._gap = longest_gap(grace)
        self._since: datetime | None = None
        self._last_served: datetime | None = None

    def serving_since(self, now: datetime) -> datetime | None:
        is_serving = self._last_served is not None and abs(now - self._last_served) <= self._gap
        return self._since if is_serving else None

    def downtime_cutoff(self, now: datetime) -> datetime:
        """Record that this beat is scheduling now, and return the time at which downtime ended, less grace.

        A run that was due before that time follows its job's `catch_up`. A later one is sent, however late.
        """
        since, last = self.serving_since(now), self._last_served
        # In a burst two threads tell the time, and not always in order.
        self._since, self._last_served = since or now, max(now, last) if since and last else now
        return self._since - self._grace

    def interrupt(self) -> None:
        """Record that scheduling has stopped, as in an outage of the database or the broker."""
        self._last_served = None

    def adopt(self, others: Iterable[Row], now: datetime) -> None:
        """Take over the uptime of the other beats: there was no downtime while one of them was scheduling."""
        serving = [
            row.serving_since for row in others if row.serving_since and abs(now - row.seen_at) <= self._gap
        ]
        if serving:
            self._since = min(*serving, self.serving_since(now) or now)
            self._last_served = now
