"""Which days are open for business, and where an instant on a closed one goes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import date, datetime, timedelta
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Literal

from .instants import parse_instant
from .public_holidays import holidays_of, known_code, known_subdivision

DAY = timedelta(days=1)
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
MAX_DATES = 5_000
MAX_OFFSET = 366
_FULL_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

Roll = Literal["skip", "previous", "next"]


@dataclass(frozen=True, init=False, repr=False)
class Calendar:
    """Says which days are business days, and what happens to a job's instants on the others.

    Weekends, the holidays of the `country` or `market` and the `closed` dates are closed. The `open` dates
    are open in any case.

    An instant on a closed day is dropped, or with `roll` moves to the previous or next open day at the same
    local time. `offset` then moves it by that many open days.
    """

    country: str | None
    subdivision: str | None
    market: str | None
    weekend: tuple[str, ...]
    closed: frozenset[date]
    open: frozenset[date]
    roll: Roll
    offset: int

    def __init__(
        self,
        country: str | None = None,
        subdivision: str | None = None,
        market: str | None = None,
        weekend: Iterable[str] = ("sat", "sun"),
        closed: Iterable[date | str] = (),
        open: Iterable[date | str] = (),
        roll: Roll = "skip",
        offset: int = 0,
    ) -> None:
        if roll not in ("skip", "previous", "next"):
            raise ValueError(f"roll must be 'skip', 'previous' or 'next', not {roll!r:.80}")
        if type(offset) is not int or abs(offset) > MAX_OFFSET:
            raise ValueError(
                f"offset is a whole number from -{MAX_OFFSET} to {MAX_OFFSET}, not {offset!r:.80}"
            )
        country = None if country is None else known_code("country", country)
        if subdivision is not None:
            if country is None:
                raise ValueError("a subdivision needs its country")
            subdivision = known_subdivision(country, subdivision)
        market = None if market is None else known_code("market", market)
        days = (_weekend(weekend), _dates("closed", closed), _dates("open", open))
        for field, value in zip(
            fields(self), (country, subdivision, market, *days, roll, offset), strict=True
        ):
            object.__setattr__(self, field.name, value)
        if both := self.closed & self.open:
            raise ValueError(f"{min(both)} is both closed and open")

    def is_open(self, day: date) -> bool:
        """Return whether that day is a business day."""
        if day in self.open:
            return True
        return not (WEEKDAYS[day.weekday()] in self.weekend or day in self.closed or self.holiday(day))

    def holiday(self, day: date, locale: str = "en_US") -> str | None:
        """Return the name of the public holiday on that day, if there is one."""
        return holidays_of(self.country, self.subdivision, self.market, day.year, locale).get(day)

    def move(self, day: date) -> date | None:
        """Return the day on which this day's instants run, or None if they are dropped."""
        if not self.is_open(day):
            if self.roll == "skip":
                return None
            day = _step(self, day, 1 if self.roll == "next" else -1)
        return _step(self, day, self.offset)

    def days_moved_to(self, day: date) -> tuple[date, date]:
        """Return the first and last of the days whose instants run on this day, or on the next open one."""
        source = _step(self, day if self.is_open(day) else _step(self, day, 1), -self.offset)
        first = _step(self, source, -1) + DAY if self.roll == "next" else source
        return first, _step(self, source, 1) - DAY if self.roll == "previous" else source

    def to_data(self) -> dict[str, Any]:
        """The fields that differ from their defaults, in the form that `parse_calendar` reads back."""
        data = {name: value for name, value in vars(self).items() if value != getattr(_DEFAULT, name)}
        for name in data.keys() & {"weekend", "closed", "open"}:
            data[name] = list(self.weekend) if name == "weekend" else sorted(map(str, data[name]))
        return data

    def __repr__(self) -> str:
        return f"Calendar({', '.join(f'{name}={value!r}' for name, value in self.to_data().items())})"


@lru_cache(maxsize=4096)
def _step(calendar: Calendar, day: date, count: int) -> date:
    """Go that many open days forward, or back. A week has an open day, so the walk ends."""
    direction = DAY if count > 0 else -DAY
    for _ in range(abs(count)):
        day += direction
        while not calendar.is_open(day):
            day += direction
    return day


def _items(name: str, value: object) -> list[Any]:
    if isinstance(value, str | date):
        return [value]
    if not isinstance(value, Iterable):
        raise ValueError(f"{name} must be a list, not {value!r:.80}")
    return list(value)


def _weekend(value: object) -> tuple[str, ...]:
    names = [str(item).lower() for item in _items("weekend", value)]
    if unknown := [name for name in names if name not in (*WEEKDAYS, *_FULL_NAMES)]:
        raise ValueError(f"in weekend, {unknown[0]!r:.80} is not one of {', '.join(WEEKDAYS)}")
    days = tuple(day for day in WEEKDAYS if any(name.startswith(day) for name in names))
    if days == WEEKDAYS:
        raise ValueError("a weekend of seven days leaves no day open")
    return days


def _dates(name: str, value: object) -> frozenset[date]:
    items = _items(name, value)
    if len(items) > MAX_DATES:
        raise ValueError(f"{name} has {MAX_DATES:,} dates at most, not {len(items):,}")
    return frozenset(_date(name, item) for item in items)


def _date(name: str, value: object) -> date:
    try:
        if not isinstance(value, datetime) and len(str(value)) == len("2027-12-24"):
            return parse_instant(value).date()
    except ValueError:
        pass
    raise ValueError(f"in {name}, {value!r:.80} is not a date such as '2027-12-24'")


def parse_calendar(value: object) -> Calendar:
    """A calendar from itself or from a mapping of its fields."""
    if isinstance(value, Calendar):
        return value
    if not isinstance(value, Mapping):
        raise ValueError(f"a calendar is a Calendar or a mapping such as {{country: US}}, not {value!r:.80}")
    known = [field.name for field in fields(Calendar)]
    for key in value:
        if key not in known:
            close = get_close_matches(str(key)[:80], known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"it takes {', '.join(known)}"
            raise ValueError(f"unknown key {key!r:.80} in a calendar; {hint}")
    return Calendar(**value)


_DEFAULT = Calendar()
ALWAYS_OPEN = Calendar(weekend=())
