"""A fixed interval."""

from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from fractions import Fraction
from typing import Any

from .base import Schedule
from .durations import LONGEST, MICROSECOND, exact_number, format_duration

SHORTEST = timedelta(milliseconds=1)


@dataclass(frozen=True, init=False, repr=False)
class Every(Schedule):
    """A schedule with a fixed interval. The arguments add up: `Every(hours=1, minutes=30)`."""

    interval: timedelta

    def __init__(self, seconds: float = 0, minutes: float = 0, hours: float = 0, days: float = 0) -> None:
        total = (
            _amount("seconds", seconds)
            + _amount("minutes", minutes) * 60
            + _amount("hours", hours) * 3600
            + _amount("days", days) * 86_400
        )
        microseconds = round(total * 1_000_000)
        if not SHORTEST // MICROSECOND <= microseconds <= LONGEST // MICROSECOND:
            raise ValueError(
                f"an interval must be positive, from {format_duration(SHORTEST)} to {LONGEST.days} days"
            )
        object.__setattr__(self, "interval", microseconds * MICROSECOND)

    @property
    def counts_from_origin(self) -> bool:
        return True

    def to_data(self) -> dict[str, Any]:
        return {"every": self._seconds()}

    def __repr__(self) -> str:
        for unit in ("days", "hours", "minutes"):
            count, rest = divmod(self.interval, timedelta(**{unit: 1}))
            if not rest:
                return f"Every({unit}={count})"
        return f"Every(seconds={self._seconds()})"

    def _seconds(self) -> float:
        seconds = self.interval.total_seconds()
        return seconds if self.interval.microseconds else int(seconds)

    def _next(self, after: datetime, zone: tzinfo, origin: datetime) -> datetime | None:
        try:
            return after + (self.interval - (after - origin) % self.interval)
        except OverflowError:
            return None


def _amount(name: str, value: object) -> Fraction | int:
    number = value if type(value) is int else exact_number(value)  # fractions are slow
    if number is None or number < 0:
        raise ValueError(f"an interval's {name} must be a positive, finite number, not {value!r:.80}")
    return number
