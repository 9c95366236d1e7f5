"""What every kind of schedule has in common."""

from abc import ABC, abstractmethod
from datetime import datetime, tzinfo
from typing import Any

from .instants import aware_utc
from .zones import get_zone


class Schedule(ABC):
    """A rule that yields instants. Schedules are immutable values."""

    @property
    def counts_from_origin(self) -> bool:
        """Whether its instants depend on when its job starts."""
        return False

    @property
    def has_fixed_days(self) -> bool:
        """Whether it falls on the same days whenever its job starts."""
        return not self.counts_from_origin

    def next_after(self, instant: datetime) -> datetime | None:
        """The first instant strictly after this one, in UTC, or None if there is none."""
        after = aware_utc(instant)
        return self._next(after, get_zone("UTC"), origin=after)

    @abstractmethod
    def to_data(self) -> str | dict[str, Any]:
        """The plain JSON form, which `parse_schedule` reads back."""

    @abstractmethod
    def _next(self, after: datetime, zone: tzinfo, origin: datetime) -> datetime | None:
        """`next_after` for a job in `zone` whose intervals count from `origin`. Datetimes are in UTC."""
