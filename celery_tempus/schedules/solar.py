"""Sunrise, sunset and the other events of Celery's `solar`."""

from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any

from celery.exceptions import ImproperlyConfigured
from celery.schedules import solar

from .base import Schedule
from .durations import exact_number
from .zones import UTC

_EPHEM_EPOCH = datetime(1899, 12, 31, 12, tzinfo=UTC)  # ephem counts days from here
_SEARCH_DAYS = 370  # a polar night or day ends within a year


@dataclass(frozen=True)
class Solar(Schedule):
    """A daily event of the sun at a place, to the second. Days without the event are passed over."""

    event: str
    lat: float
    lon: float

    def __post_init__(self) -> None:
        if not isinstance(self.event, str):
            raise ValueError(f"a solar event is a name such as 'sunrise', not {self.event!r:.80}")
        for name, degrees in (("lat", self.lat), ("lon", self.lon)):
            if exact_number(degrees) is None:
                raise ValueError(f"a solar schedule's {name} must be a number, not {degrees!r:.80}")
        try:
            solar(self.event, self.lat, self.lon)  # checks the event and the ranges
        except (ImproperlyConfigured, ImportError):
            raise ValueError("solar schedules need ephem: pip install ephem") from None

    def to_data(self) -> dict[str, Any]:
        return {"solar": self.event, "lat": self.lat, "lon": self.lon}

    def _next(self, after: datetime, zone: tzinfo, origin: datetime) -> datetime | None:
        first_day = (after - _EPHEM_EPOCH).days - 1
        for day in range(first_day, first_day + _SEARCH_DAYS):
            instant = _event_on(self, day)
            if instant is not None and instant > after:
                return instant
        return None


@lru_cache(maxsize=2048)
def _event_on(schedule: Solar, day: int) -> datetime | None:
    """The event between two solar midnights.

    ephem's answer varies a little with where its search starts, enough to change the rounding. Searching
    from a fixed point of each day gives every caller the same instant.
    """
    sky = solar(schedule.event, schedule.lat, schedule.lon)  # a new one each time: ephem mutates it
    sun = sky.ephem.Sun()
    mean_noon = day - schedule.lon / 360
    start = sky.cal.previous_antitransit(sun, start=mean_noon)
    end = sky.cal.next_antitransit(sun, start=mean_noon)
    options = {"use_center": True} if sky.use_center else {}
    try:
        found = getattr(sky.cal, sky.method)(sun, start=start, **options)
        return _EPHEM_EPOCH + timedelta(seconds=round(found * 86_400)) if start <= found < end else None
    except (sky.ephem.CircumpolarError, OverflowError):
        return None
