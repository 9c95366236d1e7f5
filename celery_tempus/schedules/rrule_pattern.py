"""The wall times that a recurrence rule matches. It knows nothing of zones.

dateutil can only iterate from a rule's start, and searches to the year 9999 for a day that never comes. So
it is asked for the days of one year at a time, and INTERVAL, which is arithmetic, is applied here.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import MAXYEAR, date, datetime, time, timedelta
from functools import lru_cache
from itertools import product

from dateutil import rrule

from .rrule_text import Rule

SEARCHED_YEARS = 100  # the rarest day, 29 February on a given weekday, comes within 40
_DAY = 86_400
_SECONDS_IN = {"HOURLY": 3600, "MINUTELY": 60, "SECONDLY": 1}


def completed(rule: Rule, start: datetime) -> Rule:
    """Fill in the days and times that a rule leaves to its start."""
    if not rule.names_days:
        if rule.freq == "YEARLY":
            rule = replace(rule, bymonth=rule.bymonth or (start.month,), bymonthday=(start.day,))
        elif rule.freq == "MONTHLY":
            rule = replace(rule, bymonthday=(start.day,))
        elif rule.freq == "WEEKLY":
            rule = replace(rule, byday=((start.weekday(), None),))
    unit = _SECONDS_IN.get(rule.freq, _DAY)
    return replace(
        rule,
        byhour=rule.byhour or ((start.hour,) if unit > 3600 else ()),
        byminute=rule.byminute or ((start.minute,) if unit > 60 else ()),
        bysecond=rule.bysecond or ((start.second,) if unit > 1 else ()),
    )


@dataclass(frozen=True, eq=False)
class RulePattern:
    """A completed rule whose intervals count from `start`. All its times are wall times."""

    rule: Rule
    start: datetime
    first: datetime  # nothing earlier matches, and COUNT counts from here
    last: datetime
    excluded: frozenset[date]  # dates, and datetimes

    @property
    def fixed(self) -> bool:
        return True

    def next_wall(self, wall: datetime) -> datetime | None:
        """The first matching wall time strictly after this one."""
        since = max(wall + timedelta(seconds=1), self.first)
        for day, times in self.days(since, min(since.year + SEARCHED_YEARS, self.last.year)):
            for seconds in () if day in self.excluded else times:
                found = _at(day, seconds)
                if found not in self.excluded:
                    is_over = found > self.last or (self.rule.count and found > _counted(self, found.year))
                    return None if is_over else found
        return None

    def days(self, since: datetime, last_year: int) -> Iterator[tuple[date, Sequence[int]]]:
        """Yield each matching day with its times, in seconds. COUNT, UNTIL and EXDATE are not applied."""
        for year in range(since.year, last_year + 1):
            days = _days_of(self.rule, year)
            for day in days[bisect_left(days, since.date()) :]:
                times = self._times_on(day)
                if day == since.date():
                    times = times[bisect_left(times, _seconds(since)) :]
                if times:
                    yield day, times

    def _times_on(self, day: date) -> Sequence[int]:
        rule, start = self.rule, self.start
        clock = (rule.byhour, rule.byminute, rule.bysecond)
        if unit := _SECONDS_IN.get(rule.freq):
            steps = ((start.date() - day).days * _DAY + _seconds(start)) // unit
            return _times_by_step(*clock, unit, rule.interval, rule.bysetpos).get(steps % rule.interval, ())
        if (self._period(day) - self._period(start.date())) % rule.interval:
            return ()
        times = _times_by_step(*clock, _DAY, 1, ())[0]
        if not rule.bysetpos:
            return times
        earlier, later = self._neighbours(day)
        positions = _positions(rule.bysetpos, (earlier + 1 + later) * len(times))
        return [times[position % len(times)] for position in positions if position // len(times) == earlier]

    def _period(self, day: date) -> int:
        """Number the year, month, week or day that a day lies in."""
        match self.rule.freq:
            case "YEARLY":
                return day.year
            case "MONTHLY":
                return day.year * 12 + day.month
            case "WEEKLY":
                return (day.toordinal() - 1 - self.rule.wkst) // 7
        return day.toordinal()

    def _neighbours(self, day: date) -> tuple[int, int]:
        """Count the matching days before and after this one in its year, month or week."""
        days = _days_of(self.rule, day.year)
        if self.rule.freq == "WEEKLY":
            days = _days_of(self.rule, day.year - 1)[-6:] + days + _days_of(self.rule, day.year + 1)[:6]
            days = days[bisect_left(days, self.first.date()) :]  # as dateutil counts the first week
        period, position = self._period(day), bisect_left(days, day)
        first, end = bisect_left(days, period, key=self._period), bisect_right(days, period, key=self._period)
        return position - first, end - position - 1


@lru_cache(maxsize=1024)
def _counted(pattern: RulePattern, year: int) -> datetime:
    """Return the wall time at which COUNT runs out, or the end of time if it lasts past this year."""
    left = pattern.rule.count or 0
    for day, times in pattern.days(pattern.first, year):
        if left <= len(times):
            return _at(day, times[left - 1])
        left -= len(times)
    return datetime.combine(date.max, time.max)


@lru_cache(maxsize=512)
def _days_of(rule: Rule, year: int) -> tuple[date, ...]:
    """List the days of a year that the rule's BY parts allow."""
    if not 1 < year < MAXYEAR:
        return ()
    found = rrule.rrule(
        rrule.YEARLY,
        _at(date(year, 1, 1), 0),
        interval=MAXYEAR,  # so that it stops after this year
        wkst=rule.wkst,
        # With months given, a number in BYDAY counts within the month.
        bymonth=rule.bymonth or (range(1, 13) if rule.freq == "MONTHLY" else None),
        byweekno=rule.byweekno or None,
        byyearday=rule.byyearday or None,
        bymonthday=rule.bymonthday or None,
        byeaster=rule.byeaster or None,
        byweekday=[rrule.weekday(*day) for day in rule.byday] or rrule.weekdays,
    )
    return tuple(moment.date() for moment in found)


@lru_cache(maxsize=128)
def _times_by_step(
    hours: tuple[int, ...],
    minutes: tuple[int, ...],
    seconds: tuple[int, ...],
    unit: int,
    interval: int,
    bysetpos: tuple[int, ...],
) -> dict[int, Sequence[int]]:
    """Group a day's times by the remainder of their hour, minute or second in `interval`."""
    by_unit = defaultdict(list)
    for hour, minute, second in product(hours or range(24), minutes or range(60), seconds or range(60)):
        moment = hour * 3600 + minute * 60 + second
        by_unit[moment // unit].append(moment)
    grouped: dict[int, array[int]] = defaultdict(lambda: array("i"))
    for number, times in by_unit.items():
        chosen = [times[position] for position in _positions(bysetpos, len(times))] if bysetpos else times
        grouped[number % interval].extend(chosen)
    return {remainder: memoryview(times) for remainder, times in grouped.items()}  # sliced without copying


@lru_cache(maxsize=1024)
def _positions(bysetpos: tuple[int, ...], size: int) -> list[int]:
    return sorted({each - 1 if each > 0 else size + each for each in bysetpos if abs(each) <= size})


def _seconds(wall: datetime) -> int:
    return wall.hour * 3600 + wall.minute * 60 + wall.second


def _at(day: date, seconds: int) -> datetime:
    return datetime.combine(day, time()) + timedelta(seconds=seconds)
