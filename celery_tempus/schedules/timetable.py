"""All the instants of one job."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from itertools import islice

from .at import At
from .base import Schedule
from .calendars import ALWAYS_OPEN, Calendar
from .durations import MICROSECOND
from .instants import aware_utc, to_utc
from .rolling import Mark, Moved, Rolling
from .rrule import RRule
from .zones import get_zone

_SLACK = 8  # how many surplus instants `latest` will walk over rather than narrow its window


class Timetable:
    """A job's schedules merged, in its zone, moved by its calendar and within its inclusive bounds.

    Intervals count from `starts_at` if there is one, and otherwise in both directions from `anchor`.
    Instants that lie behind one of `marks` are left out, wherever the calendar would move them.
    """

    __slots__ = ("_ends_at", "_rolling", "_schedules", "_starts_at", "_zone", "origin")

    def __init__(
        self,
        schedules: Sequence[Schedule],
        timezone: str,
        anchor: datetime,
        starts_at: datetime | None = None,
        ends_at: datetime | None = None,
        calendar: Calendar | None = None,
        marks: Sequence[Mark] = (),
    ) -> None:
        self._schedules = tuple(schedules)
        self._zone = get_zone(timezone)
        self._starts_at = None if starts_at is None else to_utc(starts_at, self._zone)
        self._ends_at = None if ends_at is None else to_utc(ends_at, self._zone)
        self.origin = self._starts_at or aware_utc(anchor)
        self._rolling = {
            schedule: Rolling(schedule, calendar or ALWAYS_OPEN, self._zone, self._origin_of(schedule), marks)
            for schedule in (self._schedules if calendar or marks else ())
        }

    def _origin_of(self, schedule: Schedule) -> datetime:
        """A rule's COUNT takes in an instant at `starts_at`, which runs, and not one at `anchor`."""
        return self.origin - MICROSECOND if self._starts_at and isinstance(schedule, RRule) else self.origin

    def next_after(self, instant: datetime) -> datetime | None:
        """The first instant strictly after this one, in UTC, or None if there is none."""
        after = aware_utc(instant)
        if self._starts_at is not None and after < self._starts_at:
            after = self._starts_at - MICROSECOND
        if self._rolling:
            found = min((moved.at for moved in self._moved_after(after)), default=None)
        else:
            candidates = (each._next(after, self._zone, self._origin_of(each)) for each in self._schedules)
            found = min(filter(None, candidates), default=None)
        return found if found is not None and self.in_bounds(found) else None

    def first_after_marks(self) -> datetime | None:
        """The earliest instant that lies behind none of the marks, of which there must be one."""
        first = min((moved.at for moved in self._moved_after(None)), default=None)
        return first and self.next_after(first - MICROSECOND)

    def source_of(self, instant: datetime) -> date:
        """The day from which the calendar moved an instant. Of several, the earliest."""
        moved = min(self._moved_after(instant - MICROSECOND), default=None)
        return moved.source if moved else instant.astimezone(self._zone).date()

    def unmoved_days(self, after: datetime, until: datetime) -> Iterator[date]:
        """The days on which the schedules have instants t with after < t < until, whatever the calendar."""
        unmoved = Timetable(self._schedules, self._zone.key, self.origin, self._starts_at, self._ends_at)
        while (instant := unmoved.next_after(after)) and instant < until:
            day = instant.astimezone(self._zone).date()
            yield day
            after = max(instant, to_utc(datetime.combine(day, time.max), self._zone))

    def _moved_after(self, after: datetime | None) -> Iterator[Moved]:
        return filter(None, (rolling.next_after(after) for rolling in self._rolling.values()))

    def between(self, after: datetime, until: datetime) -> Iterator[datetime]:
        """The instants t with after < t <= until, lazily."""
        until = aware_utc(until)
        instant = self.next_after(after)
        while instant is not None and instant <= until:
            yield instant
            instant = self.next_after(instant)

    def latest(self, after: datetime, until: datetime, limit: int) -> list[datetime]:
        """The last `limit` instants of `between`, ascending.

        Schedules only search forwards, so this moves a window backwards from `until`, narrowing it where it
        holds far more than is needed and widening it where it holds too few.
        """
        after, until = aware_utc(after), aware_utc(until)
        found: list[datetime] = []
        width = until - after
        while until > after and (needed := limit - len(found)) > 0:
            width = min(width, until - after)
            window = list(islice(self.between(until - width, until), needed + _SLACK + 1))
            if len(window) > needed + _SLACK:
                width = min(width // 2, window[needed] - window[0])
            else:
                found = window[-needed:] + found
                until -= width
                width *= 2
        return found

    def count(self, after: datetime, until: datetime, limit: int) -> int:
        """How many instants `between` has, counting no further than `limit`."""
        return sum(1 for _ in islice(self.between(after, until), max(limit, 0)))

    def one_shots(self) -> list[datetime]:
        """The instants of the `At` schedules that lie within the bounds, ascending."""
        instants = {self._one_shot(each) for each in self._schedules if isinstance(each, At)}
        return sorted(instant for instant in instants if instant is not None and self.in_bounds(instant))

    def _one_shot(self, schedule: At) -> datetime | None:
        instant = schedule._instant(self._zone)
        if instant is None or not self._rolling:
            return instant
        return self._rolling[schedule].moved(instant)

    def in_bounds(self, instant: datetime) -> bool:
        return (self._starts_at or instant) <= instant <= (self._ends_at or instant)
