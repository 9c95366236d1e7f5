"""Moves a schedule's instants by a calendar.

Several days can roll onto one, and their instants then interleave. So the search starts at the first day
that can reach the time asked about, which may lie on either side of it, and takes the earliest of each day.
"""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple

from .base import Schedule
from .calendars import DAY, Calendar
from .durations import MICROSECOND
from .instants import to_utc
from .zones import clock_change, wall_time

SEARCHED_YEARS = 30  # of instants that are all dropped; weekdays and dates repeat after 28


class Mark(NamedTuple):
    """How far a schedule has got at the moment `at`, in terms that hold under any other calendar.

    The days before `first` are behind it, and those up to `last` as far as the wall time of `at`.
    """

    at: datetime
    first: date
    last: date

    @classmethod
    def of(cls, at: datetime, calendar: Calendar, zone: tzinfo) -> "Mark":
        day = wall_time(at, zone).date()
        first, last = calendar.days_moved_to(day)
        return cls(at, first, last if calendar.is_open(day) else first - DAY)


class Moved(NamedTuple):
    """An instant, and the day on which its schedule had put it."""

    at: datetime
    source: date


class Rolling:
    """One schedule under a calendar, without the instants that lie behind one of `marks`."""

    def __init__(
        self, schedule: Schedule, calendar: Calendar, zone: tzinfo, origin: datetime, marks: Sequence[Mark]
    ) -> None:
        self._schedule = schedule
        self._calendar = calendar
        self._zone = zone
        self._origin = origin
        self._marks = marks
        self._none_after: datetime | None = None  # finding that out can take SEARCHED_YEARS of instants

    def next_after(self, after: datetime | None) -> Moved | None:
        """Return the first instant strictly after this one. With None, the first after the marks."""
        if after and self._none_after and after >= self._none_after:
            return None
        try:
            found = min(self._candidates(after), default=None)
        except (OverflowError, ValueError):  # it left the years 1 to 9999
            return None
        if found is None:
            self._none_after = after
        return found

    def moved(self, instant: datetime) -> datetime | None:
        """Return where the calendar puts one of the schedule's instants, or None if it drops it."""
        try:
            target = self._calendar.move(self._day(instant))
            return self._on(target, instant) if target else None
        except (OverflowError, ValueError):
            return None

    def _candidates(self, after: datetime | None) -> Iterator[Moved]:
        """Yield the earliest instant from each of the days that move to the first day that has any."""
        starts = [mark.first for mark in self._marks]
        if after:
            starts.append(self._calendar.days_moved_to(self._day(after))[0])
        cursor = self._midnight(max(starts)) - MICROSECOND
        found: date | None = None
        last_year = None
        while instant := self._unmoved_after(cursor, self._zone):
            day = self._day(instant)
            target, last_year = self._calendar.move(day), last_year or day.year + SEARCHED_YEARS
            if (found and target != found) or day.year > last_year:
                return
            cursor = self._end_of_stretch(instant) - MICROSECOND
            if target is None:
                continue
            limits = [(self._day(mark.at), mark.at) for mark in self._marks if day <= mark.last]
            limits += [(target, after)] if after else []
            waits = [self._wait(instant, on, limit) for on, limit in limits if self._on(on, instant) <= limit]
            if waits:
                cursor = min(cursor, instant + max(*waits, timedelta(0)))
            else:
                found = target
                yield Moved(self._on(target, instant), day)

    def _on(self, day: date, instant: datetime) -> datetime:
        """Move an instant to a day, at the same wall time."""
        if day == self._day(instant):
            return instant
        return to_utc(datetime.combine(day, self._intended_wall(instant).time()), self._zone)

    def _intended_wall(self, instant: datetime) -> datetime:
        """Return an instant's wall time, or the one that the clocks skipped if it stands in for that."""
        wall, before = wall_time(instant, self._zone), instant - MICROSECOND
        old, new = (timezone(self._offset(moment)) for moment in (before, instant))
        if old == new or self._unmoved_after(before, new) == instant:
            return wall
        return min(wall, wall_time(self._unmoved_after(before, old) or instant, old))

    def _wait(self, instant: datetime, day: date, limit: datetime) -> timedelta:
        """Return for how long the instants that follow this one, moved to `day`, stay within `limit`."""
        if day == self._day(instant):
            return limit - instant
        return wall_time(limit, self._zone) - datetime.combine(day, wall_time(instant, self._zone).time())

    def _end_of_stretch(self, instant: datetime) -> datetime:
        """Return the end of the instant's day, or the clock change before it. Until then, wall time rises."""
        end = self._midnight(self._day(instant) + DAY)
        if end <= instant:  # the clocks went back across midnight
            return instant + MICROSECOND
        is_steady = self._offset(instant) == self._offset(end)
        return end if is_steady else clock_change(instant, end, self._zone)

    def _unmoved_after(self, after: datetime, zone: tzinfo) -> datetime | None:
        return self._schedule._next(after, zone, self._origin)

    def _day(self, instant: datetime) -> date:
        return instant.astimezone(self._zone).date()

    def _midnight(self, day: date) -> datetime:
        return to_utc(datetime.combine(day, time()), self._zone)

    def _offset(self, instant: datetime) -> timedelta:
        return instant.astimezone(self._zone).utcoffset() or timedelta(0)
