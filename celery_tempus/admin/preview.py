"""A schedule's next instants, and what daylight saving and a calendar do to them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from itertools import islice, pairwise
from typing import Any

from celery_tempus.admin.views import Instant, Preview
from celery_tempus.admin.wording import ENGLISH, Wording, in_zone
from celery_tempus.db.transaction import Row
from celery_tempus.engine.jobs import upcoming
from celery_tempus.engine.jobs.upcoming import Upcoming
from celery_tempus.errors import InvalidInput
from celery_tempus.model.fields import explain, problems
from celery_tempus.model.timing import Timing
from celery_tempus.schedules import Calendar, Cron, Every, RRule, Timetable, get_zone, to_utc
from celery_tempus.schedules.calendars import WEEKDAYS
from celery_tempus.schedules.cron_clock import Pattern
from celery_tempus.schedules.cron_pattern import parse_pattern
from celery_tempus.schedules.rrule import pattern_of
from celery_tempus.schedules.zones import SECOND, clock_change, wall_time

_YEAR = timedelta(days=366)
_MOST_DROPPED = 3
_WEEK = timedelta(days=7)
_LAST = datetime.max.replace(tzinfo=timezone.utc)


def of(
    schedule: Any,
    zone: str,
    count: int,
    after: datetime | None = None,
    wording: Wording = ENGLISH,
    calendar: Any = None,
    stored: Row | None = None,
    paused: bool | None = None,
    **bounds: Any,
) -> Preview:
    """Describe a schedule, and list the instants of a new job, or of `stored`, if saved with it."""
    try:
        timing = Timing(schedule=schedule, timezone=zone, calendar=calendar, **bounds)
        timing.check_instants(zone)
        now = to_utc(after, get_zone(zone)) if after else datetime.now(timezone.utc)
        if not 1900 < now.year < 9000:
            raise ValueError("a preview starts between the years 1900 and 9000")
        coming = upcoming.if_saved(stored, timing, zone, now, count)
    except ValueError as error:
        raise InvalidInput(explain(error), dict(problems(error))) from None
    return Preview(
        words=wording.schedules(timing.schedule, timing.calendar),
        timezone=zone,
        instants=with_notes(coming, now, wording),
        surprises=_dst_notes(timing, coming.timetable, zone, now, wording) if coming.instants else [],
        notes=[*_caveats(coming, count, stored, paused, wording)],
    )


def _caveats(
    coming: Upcoming, count: int, stored: Row | None, paused: bool | None, wording: Wording
) -> Iterator[str]:
    _, timing = wording.translations.gettext, coming.timing
    if not timing.schedule or timing.has_schedule_in_code:
        return
    if not coming.instants:
        yield _("It has no instant left, so it will not run.")
        return
    if len(coming.instants) < count:
        yield _("After that it has no instant left.")
    is_held = stored and (stored.held_reason or stored.retired_reason)
    if is_held or (stored and stored.paused if paused is None else paused):
        yield _("It is paused, so nothing runs until it is resumed.")
    counts_from_now = not timing.starts_at and not (stored and stored.anchor == coming.timetable.origin)
    if counts_from_now and any(isinstance(schedule, Every) for schedule in timing.schedule):
        yield _("The interval counts from when the job is saved.")


def with_notes(coming: Upcoming, now: datetime, wording: Wording) -> list[Instant]:
    """Give each instant a note if it has passed, or if daylight saving or the calendar affects it."""
    _ = wording.translations.gettext
    timing, zone, timetable, instants = coming
    noted = {instant.at: instant.note for instant in _dst_notes(timing, timetable, zone, now, wording)}
    found = []
    for previous, at in pairwise([now, *instants]):
        notes = [
            *_calendar_notes(timing.calendar, timetable, zone, max(previous, now), at, wording),
            noted.get(at),
        ]
        if at <= now:
            notes.append(_("This time has passed, so it runs at once."))
        found.append(_instant(at, get_zone(zone), " ".join(filter(None, notes)) or None))
    return found


def _calendar_notes(
    calendar: Calendar | None,
    timetable: Timetable,
    zone: str,
    previous: datetime,
    at: datetime,
    wording: Wording,
) -> Iterator[str]:
    """Say why an instant was moved, and which weekdays lost theirs since the `previous` one."""
    if calendar is None:
        return
    source = timetable.source_of(at)
    if calendar.roll == "skip" and not calendar.offset:
        days = timetable.unmoved_days(previous, at)
        dropped = (day for day in days if WEEKDAYS[day.weekday()] not in calendar.weekend and day < source)
        for day in islice((day for day in dropped if not calendar.is_open(day)), _MOST_DROPPED):
            yield wording.business.why_dropped(calendar, day)
    if source != in_zone(at, zone).date():
        yield wording.business.why_moved(calendar, source)


def _dst_notes(
    timing: Timing, timetable: Timetable, zone: str, now: datetime, wording: Wording
) -> list[Instant]:
    """List an instant, with a note, for each clock change of the coming year that affects a schedule."""
    found = []
    for schedule in timing.schedule:
        if isinstance(schedule, Cron):
            local: tzinfo = get_zone(schedule.timezone or zone)
            pattern: Pattern = parse_pattern(schedule.expr, schedule.days == "and")
        elif isinstance(schedule, RRule):
            local = schedule.own_zone() or get_zone(zone)
            pattern = pattern_of(schedule, local, timetable.origin)
        else:
            continue
        for change in _clock_changes(local, now):
            is_open = not timing.calendar or timing.calendar.move(day := in_zone(change, zone).date()) == day
            following = Timetable([schedule], zone, timetable.origin).next_after(change - SECOND)
            if is_open and (note := _dst_note(schedule, pattern, local, change, following, wording)):
                found.append(note)
    happening = (each for each in found if each.at > now and timetable.in_bounds(each.at))
    return sorted(happening, key=lambda instant: instant.at)


def _instant(at: datetime, zone: tzinfo, note: str | None) -> Instant:
    local = at
    with suppress(OverflowError):
        local = at.astimezone(zone)
    return Instant(at=at, local=local.isoformat(timespec="seconds"), note=note)


def _clock_changes(zone: tzinfo, now: datetime) -> Iterator[datetime]:
    for week in range(min(_YEAR // _WEEK + 1, (_LAST - now) // _WEEK - 1)):
        start, end = now + week * _WEEK, now + (week + 1) * _WEEK
        if start.astimezone(zone).utcoffset() != end.astimezone(zone).utcoffset():
            yield clock_change(start, end, zone)


def _dst_note(
    schedule: Cron | RRule,
    pattern: Pattern,
    zone: tzinfo,
    change: datetime,
    following: datetime | None,
    wording: Wording,
) -> Instant | None:
    """Say what one clock change does to a schedule, if anything. `following` is its first instant since."""
    _ = wording.translations.gettext
    before, after = wall_time(change - SECOND, zone) + SECOND, wall_time(change, zone)
    wall = pattern.next_wall(min(before, after) - SECOND)
    if wall is None or wall >= max(before, after):
        return None
    if after < before:
        first_pass = change - (before - wall)
        note = _("The clocks go back and {time} comes twice. It runs only the first time.")
        if not pattern.fixed:
            note = _("The clocks go back and {time} comes twice. It runs both times.")
        return _instant(first_pass, zone, note.format(time=f"{wall:%H:%M}"))
    note = _("The clocks go forward and skip {time} on {date}, so that run is left out.")
    if pattern.fixed and (isinstance(schedule, RRule) or schedule.gap == "run"):
        note = _("The clocks go forward and skip {time} on {date}. It runs at the end of the gap instead.")
    return (
        _instant(following, zone, note.format(time=f"{wall:%H:%M}", date=wall.date())) if following else None
    )
