"""How far a job with a calendar has got through its schedule.

A calendar can be edited, and holidays can be announced. A time alone would then not say which instants have
had their run, so the job keeps marks that go by the days on which its schedule had put them.
"""

from __future__ import annotations

import json
from datetime import date, datetime
from typing import NamedTuple

from celery_tempus.model.timing import Timing
from celery_tempus.schedules import get_zone
from celery_tempus.schedules.calendars import ALWAYS_OPEN
from celery_tempus.schedules.rolling import Mark


class Position(NamedTuple):
    """What lies behind a job."""

    start: Mark | None  # when it was saved or resumed: nothing earlier is made up for
    planned: tuple[Mark, ...] = ()  # several only while a changed calendar catches up with the last one

    def first_owed(
        self, timing: Timing, zone: str, anchor: datetime, owed: datetime | None
    ) -> datetime | None:
        """Return the earliest instant yet to be planned, which may be past. `owed` was taken for it."""
        timetable = timing.timetable(zone, anchor, self.planned)
        if owed and owed <= anchor and owed in timetable.one_shots():
            return owed  # it was already past when it was saved, and has been promised to run
        if self.start is None:
            return timetable.first_after_marks()
        since_start = timing.timetable(zone, anchor, (*self.planned, self.start)).first_after_marks()
        return min(filter(None, (since_start, timetable.next_after(self.start.at))), default=None)

    def after(self, instant: datetime, timing: Timing, zone: str) -> Position | None:
        """Return the position once `instant` is planned, or None if the job needs none any more."""
        new = mark(instant, timing, zone)
        ahead = [
            old
            for old in self.planned
            if old.last >= new.first and ((old.first, old.last) != (new.first, new.last) or old.at > instant)
        ]
        start = self.start if self.start and self.start.at >= instant else None
        return Position(start, (*ahead, new)) if timing.calendar or ahead or start else None


def mark(moment: datetime, timing: Timing, zone: str) -> Mark:
    return Mark.of(moment, timing.calendar or ALWAYS_OPEN, get_zone(zone))


def encode_position(position: Position | None) -> str | None:
    return json.dumps(position, default=lambda moment: moment.isoformat()) if position else None


def decode_position(text: str | None) -> Position | None:
    """Read a stored position. A damaged one counts as none, and the job goes on from its next instant."""

    def read(at: str, first: str, last: str) -> Mark:
        return Mark(datetime.fromisoformat(at), date.fromisoformat(first), date.fromisoformat(last))

    if text is None:
        return None
    try:
        start, planned = json.loads(text)
        position = Position(start and read(*start), tuple(read(*each) for each in planned))
    except (TypeError, ValueError):
        return None
    return position if any(position) else None
