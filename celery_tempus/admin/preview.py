"""A schedule's next instants, and what daylight saving does to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, timezone
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from celery_tempus.admin.views import Instant, Preview
from celery_tempus.admin.wording import ENGLISH, Wording, in_zone
from celery_tempus.errors import InvalidInput
from celery_tempus.model.fields import explain, problems
from celery_tempus.model.timing import Timing
from celery_tempus.schedules import Cron, Schedule, Timetable, get_zone, to_utc
from celery_tempus.schedules.cron_pattern import parse_pattern
from celery_tempus.schedules.zones import SECOND, clock_change, wall_time

_YEAR = timedelta(days=366)
_WEEK = timedelta(days=7)
_LAST = datetime.max.replace(tzinfo=timezone.utc)


def of(
    schedule: Any, zone: str, count: int, after: datetime | None = None, wording: Wording = ENGLISH
) -> Preview:
    """Describe a schedule, and list its next instants."""
    try:
        timing = Timing(schedule=schedule, timezone=zone)
        now = to_utc(after, get_zone(zone)) if after else datetime.now(timezone.utc)
        if not 1900 < now.year < 9000:
            raise ValueError("a preview starts between the years 1900 and 9000")
    except ValueError as error:
        raise InvalidInput(explain(error), dict(problems(error))) from None
    notes = dst_notes(timing.schedule, zone, now, wording)
    instants = upcoming(timing.timetable(zone, now), zone, now, count, notes)
    return Preview(
        words=wording.schedules(timing.schedule), timezone=zone, instants=instants, surprises=notes
    )


def upcoming(
    timetable: Timetable, zone: str, after: datetime, count: int, notes: Sequence[Instant]
) -> list[Instant]:
    """List the next instants, each with its note on daylight saving if it has one."""
    noted = {instant.at: instant.note for instant in notes}
    instants = islice(timetable.between(after, after + min(200 * _YEAR, _LAST - after)), count)
    return [_instant(at, get_zone(zone), noted.get(at)) for at in instants]


def dst_notes(schedules: Sequence[Schedule], zone: str, now: datetime, wording: Wording) -> list[Instant]:
    """List an instant, with a note, for each clock change of the coming year that affects a cron schedule."""
    found = []
    for cron in (schedule for schedule in schedules if isinstance(schedule, Cron)):
        local = get_zone(cron.timezone or zone)
        for change in _clock_changes(local, now):
            if note := _dst_note(cron, local, change, wording):
                found.append(note)
    return sorted((instant for instant in found if instant.at > now), key=lambda instant: instant.at)


def _instant(at: datetime, zone: ZoneInfo, note: str | None) -> Instant:
    return Instant(at=at, local=in_zone(at, zone.key).isoformat(timespec="seconds"), note=note)


def _clock_changes(zone: ZoneInfo, now: datetime) -> Iterator[datetime]:
    for week in range(min(_YEAR // _WEEK + 1, (_LAST - now) // _WEEK - 1)):
        start, end = now + week * _WEEK, now + (week + 1) * _WEEK
        if start.astimezone(zone).utcoffset() != end.astimezone(zone).utcoffset():
            yield clock_change(start, end, zone)


def _dst_note(cron: Cron, zone: ZoneInfo, change: datetime, wording: Wording) -> Instant | None:
    """Say what one clock change does to a cron schedule, or return None if it does nothing."""
    _ = wording.translations.gettext
    before, after = wall_time(change - SECOND, zone) + SECOND, wall_time(change, zone)
    pattern = parse_pattern(cron.expr, cron.days == "and")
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
    if pattern.fixed and cron.gap == "run":
        note = _("The clocks go forward and skip {time} on {date}. It runs at the end of the gap instead.")
    following = Timetable([cron], zone.key, change).next_after(change - SECOND)
    return (
        _instant(following, zone, note.format(time=f"{wall:%H:%M}", date=wall.date())) if following else None
    )
