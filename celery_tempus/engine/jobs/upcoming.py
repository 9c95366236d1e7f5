"""The instants at which a job will run, by the clock that saving and planning keep."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from celery_tempus.db.transaction import Row
from celery_tempus.engine.jobs import jobs
from celery_tempus.model import codec
from celery_tempus.model.position import decode_position
from celery_tempus.model.timing import Timing, decode_timing, instant_after
from celery_tempus.schedules import Timetable


class Upcoming(NamedTuple):
    """A job's next instants. One that has passed is a one-shot, which runs at once."""

    timing: Timing
    zone: str
    timetable: Timetable
    instants: list[datetime]


def of_row(row: Row, now: datetime, count: int) -> Upcoming:
    """List a stored job's next instants."""
    return _of_columns(row._mapping, now, count)


def if_saved(old: Row | None, timing: Timing, zone: str, now: datetime, count: int) -> Upcoming:
    """List the instants that a job would have if it were saved now with this timing, and not paused."""
    changes: dict[str, Any] = {"timing_json": codec.encode(timing.to_data()), "zone": zone}
    changes.update(dict.fromkeys(("paused", "held_reason", "retired_reason")))
    columns = {"run_count": old.run_count if old else 0, **changes, **jobs.clock_after(old, changes, now)}
    return _of_columns(columns, now, count)


def _of_columns(job: Mapping[str, Any], now: datetime, count: int) -> Upcoming:
    timing, anchor = decode_timing(job["timing_json"]), job["anchor"]
    position, done = decode_position(job["calendar_position"]), jobs.one_shots_done(job["one_shots_done"])
    timetable = timing.timetable(job["zone"], anchor, position.planned if position else ())

    def instants() -> Iterator[datetime]:
        at = None if timing.has_schedule_in_code else job["next_run_at"]
        while at is not None:
            if anchor < at <= now:  # what has come due is for beat, and for `catch_up`
                at = timetable.next_after(now)
            else:
                yield at
                at = instant_after(timetable, anchor, at, done)

    left = max(timing.max_runs - job["run_count"], 0) if timing.max_runs else count
    return Upcoming(timing, job["zone"], timetable, [*islice(instants(), min(count, left))])
