"""Measures how long the database has answered without a break.

No worker can send a heartbeat while the database is down, so only this time counts as a worker's silence.
"""

from __future__ import annotations

from datetime import datetime, timedelta


class DatabaseUptime:
    """Measures for how long the database has answered without a break."""

    def __init__(self, longest_gap: timedelta) -> None:
        self._longest_gap = longest_gap
        self._since: datetime | None = None
        self._last: datetime | None = None

    def note(self, now: datetime) -> timedelta:
        """Record that the database has just answered. Returns how long it has done so without a break."""
        if self._since is None or self._last is None or abs(now - self._last) > self._longest_gap:
            self._since = now
        self._last = now
        return now - self._since

    def interrupt(self) -> None:
        self._last = None
