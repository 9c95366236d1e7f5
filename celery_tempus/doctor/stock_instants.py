"""When stock beat would fire one of Celery's own schedules, found by asking a copy of it."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from itertools import islice, takewhile
from typing import Any

from celery import Celery

from celery_tempus.schedules import Timetable, get_zone

_MOST_ASKS = 1000  # for one instant
_SHORTEST_WAIT = 0.01
_MOST_COMPARED = 400
_SAME_WITHIN = timedelta(seconds=2)
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)


def stock_instants(app: Celery, schedule: Any, last_run_at: datetime, now: datetime) -> Iterator[datetime]:
    """Yield the times, from `now` on, at which it says that it is due to a beat that waits as it is told."""
    asked = copy.copy(schedule)
    asked.app, asked.nowfun = app, lambda: now.astimezone(app.timezone)
    asks = 0
    while (asks := asks + 1) < _MOST_ASKS:
        is_due, wait = asked.is_due(last_run_at.astimezone(app.timezone))
        if is_due:
            yield now.astimezone(timezone.utc)
            last_run_at, asks = now, 0
        now += timedelta(seconds=max(wait, _SHORTEST_WAIT))


def first_disagreement(
    app: Celery, schedule: Any, timetable: Timetable, zone: str, now: datetime
) -> tuple[datetime | None, datetime | None] | None:
    """Return our instant and stock beat's where they first differ, soon or at a clock change of the year."""
    for start, end in [
        (now, None),
        *((change - 3 * _HOUR, change + 2 * _DAY) for change in _changes(zone, now)),
    ]:
        until, most = (end, _MOST_COMPARED) if end else (start + 3660 * _DAY, 3)
        ours = list(islice(timetable.between(start, until), most))
        stock = list(
            islice(
                takewhile((until + _SAME_WITHIN).__ge__, stock_instants(app, schedule, start, start)), most
            )
        )
        for position in range(max(len(ours), len(stock))):
            mine, theirs = (each[position] if position < len(each) else None for each in (ours, stock))
            if not (mine and theirs and abs(mine - theirs) < _SAME_WITHIN):
                return mine, theirs
    return None


def _changes(zone: str, now: datetime) -> Iterator[datetime]:
    """Yield the start of each hour in the coming year in which the zone's clocks change."""

    def changes_within(start: datetime, span: timedelta) -> bool:
        return (
            start.astimezone(get_zone(zone)).utcoffset()
            != (start + span).astimezone(get_zone(zone)).utcoffset()
        )

    for day in (now + number * _DAY for number in range(366)):
        if changes_within(day, _DAY):
            yield next(
                hour for hour in (day + number * _HOUR for number in range(24)) if changes_within(hour, _HOUR)
            )
