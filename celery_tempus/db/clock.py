"""The database's time, without a query for every reading."""

from __future__ import annotations

import time
from datetime import datetime, timezone

_SAMPLE_EVERY = 1.0


class Clock:
    """Keeps the offset between the database's clock and this process's monotonic one."""

    def __init__(self) -> None:
        self._offset: float | None = None
        self._sampled_at = float("-inf")
        self.drift = 0.0  # seconds by which this machine is ahead of the database

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self._sampled_at > _SAMPLE_EVERY

    def expire(self) -> None:
        self._sampled_at = float("-inf")

    def sample(self, asked: float, answered: float, database_time: float, shift: float) -> None:
        """Take in a reading that the database made between two monotonic times."""
        earliest, latest = database_time + shift - answered, database_time + shift - asked
        # The earliest estimate is never ahead, so nothing fires early. A slow answer undoes no good one.
        if self._offset is None or not earliest <= self._offset <= latest:
            self._offset = earliest
        self._sampled_at = answered
        self.drift = time.time() - (time.monotonic() + self._offset - shift)

    def now(self) -> datetime:
        seconds = time.time() if self._offset is None else time.monotonic() + self._offset
        return datetime.fromtimestamp(seconds, timezone.utc)
