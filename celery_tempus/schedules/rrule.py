"""An RFC 5545 recurrence rule in a time zone."""

from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from .base import Schedule
from .cron_clock import next_instant
from .durations import MICROSECOND
from .instants import parse_instant
from .rrule_pattern import SEARCHED_YEARS, RulePattern, completed
from .rrule_text import Rule, parse_rule
from .zones import SECOND, UTC, get_zone, wall_time

MAX_LENGTH = 20_000
_FIRST_YEAR, _LAST_YEAR = 1900, 9000
_PROBE = datetime(2000, 1, 1, tzinfo=UTC)
_FURTHEST_EAST = timezone(timedelta(hours=14))


@dataclass(frozen=True, init=False, repr=False)
class RRule(Schedule):
    """A schedule from an iCalendar recurrence rule, such as `FREQ=WEEKLY;INTERVAL=2;BYDAY=MO`.

    The text may also have DTSTART and EXDATE lines. It keeps its local time of day in `timezone`. Without
    that, the zone is that of `start`, or else the job's.
    """

    text: str
    start: str | None  # in ISO 8601, since datetimes at different offsets would compare equal
    timezone: str | None

    def __init__(
        self, text: str, start: datetime | date | str | None = None, timezone: str | ZoneInfo | None = None
    ) -> None:
        if not isinstance(text, str):
            raise ValueError(f"a rule is text such as 'FREQ=WEEKLY;BYDAY=MO', not {text!r:.80}")
        if len(text) > MAX_LENGTH:
            raise ValueError(f"a rule has {MAX_LENGTH:,} characters at most, not {len(text):,}")
        moment = None if start is None else parse_instant(start).replace(microsecond=0)
        if moment and isinstance(moment.tzinfo, ZoneInfo) and timezone is None:
            timezone = moment.tzinfo
            moment = moment.replace(tzinfo=None)
        name = timezone.key if isinstance(timezone, ZoneInfo) else timezone
        if name is not None:
            get_zone(name)
        object.__setattr__(self, "text", "\n".join(text.split()))
        object.__setattr__(self, "start", moment and moment.isoformat().replace("+00:00", "Z"))
        object.__setattr__(self, "timezone", name)
        try:
            _check(self)
        except ValueError as error:
            raise ValueError(f"invalid rule {text!r:.200}: {error}") from None

    @property
    def rule(self) -> Rule:
        """Its parts, with `start` as their DTSTART."""
        return _rule(self.text, self.start)

    @property
    def counts_from_origin(self) -> bool:
        return self.rule.dtstart is None

    @property
    def has_fixed_days(self) -> bool:
        rule = self.rule
        return not self.counts_from_origin or (rule.names_days and rule.interval == 1 and not rule.count)

    def own_zone(self) -> tzinfo | None:
        start = self.rule.dtstart
        return get_zone(self.timezone) if self.timezone else start.tzinfo if start else None

    def to_data(self) -> dict[str, Any]:
        return {"rrule": self.text, **self._options()}

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options().items())
        return f"RRule({self.text!r}{options})"

    def _options(self) -> dict[str, str]:
        return {name: value for name in ("start", "timezone") if (value := getattr(self, name))}

    def _next(self, after: datetime, zone: tzinfo, origin: datetime) -> datetime | None:
        zone, until = self.own_zone() or zone, self.rule.until
        pattern = pattern_of(self, zone, origin)
        found = next_instant(pattern, zone, False, after.replace(microsecond=0))
        is_over = found and isinstance(until, datetime) and until.tzinfo and found > until
        return None if is_over else found


def pattern_of(schedule: RRule, zone: tzinfo, origin: datetime) -> RulePattern:
    """Return the wall times of a rule that is kept in `zone`, for a job that begins just after `origin`."""
    return _pattern(schedule.text, schedule.start, zone, origin if schedule.counts_from_origin else _PROBE)


@lru_cache(maxsize=1024)
def _rule(text: str, start: str | None) -> Rule:
    rule = parse_rule(text)
    if start and rule.dtstart:
        raise ValueError("give DTSTART or start, not both")
    return replace(rule, dtstart=parse_instant(start)) if start else rule


@lru_cache(maxsize=1024)
def _pattern(text: str, start: str | None, zone: tzinfo, origin: datetime) -> RulePattern:
    return _in_zone(_rule(text, start), zone, origin)


def _in_zone(rule: Rule, zone: tzinfo, origin: datetime) -> RulePattern:
    def wall(moment: datetime) -> datetime:
        return wall_time(moment, zone) if moment.tzinfo else moment

    if rule.dtstart:
        start = first = wall(rule.dtstart)
    else:
        # Like an interval it then reaches into the past too, so that it can be backfilled.
        start = datetime.combine(wall(origin + MICROSECOND), time())
        first = (
            wall(origin).replace(microsecond=0) + SECOND if rule.count else start.replace(_FIRST_YEAR, 1, 1)
        )
    if not isinstance(rule.until, datetime):
        last = datetime.combine(rule.until or date.max, time.max)
    else:  # a time in UTC is compared later, with the instant
        last = datetime.combine(date.max, time.max) if rule.until.tzinfo else rule.until
    excluded = frozenset(wall(each) if isinstance(each, datetime) else each for each in rule.exdates)
    parts = replace(completed(rule, start), dtstart=None, until=None, exdates=frozenset())
    return RulePattern(parts, start, first, last, excluded)


@lru_cache(maxsize=1024)
def _check(schedule: RRule) -> None:
    rule, zone = schedule.rule, schedule.own_zone() or UTC
    if any(
        not _FIRST_YEAR <= each.year <= _LAST_YEAR for each in filter(None, (rule.dtstart, *rule.exdates))
    ):
        raise ValueError(f"its start and EXDATE must lie in the years {_FIRST_YEAR} to {_LAST_YEAR}")
    if rule.dtstart is None:  # which of its days are in step depends on the job
        pattern = _in_zone(replace(rule, interval=1, until=None), zone, _PROBE)
    else:
        pattern = pattern_of(schedule, zone, _PROBE)
    first = pattern.next_wall(pattern.start - SECOND)
    if first and rule.dtstart is None:  # its times are the same for any job, since it counts from a midnight
        times = Rule(
            rule.freq, rule.interval, byhour=rule.byhour, byminute=rule.byminute, bysecond=rule.bysecond
        )
        first = _in_zone(times, zone, _PROBE).next_wall(pattern.start - SECOND)
    if first and rule.dtstart and isinstance(rule.until, datetime) and rule.until.tzinfo:
        earliest = first.replace(tzinfo=schedule.own_zone() or _FURTHEST_EAST)
        first = first if earliest <= rule.until else None
    if first is None:
        raise ValueError(
            f"it never fires: no time fits all its parts within {SEARCHED_YEARS} years of its start"
        )
