"""Letting jobs go on from their last run under another scheduler."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import deadlines, jobs
from celery_tempus.model.job import PERIODIC_TASKS
from celery_tempus.model.position import Position, encode_position, mark
from celery_tempus.model.timing import TICK, Timing, decode_timing


def count_from(tx: Tx, last_runs: Mapping[str, datetime]) -> int:
    """Set each job's clock by its last run, unless it has been planned. Returns how many were set."""
    moved = []
    for row in jobs.by_name(tx, last_runs, lock=True).values():
        if row.next_run_at and not row.last_planned_at:
            anchor = min(last_runs[row.name], tx.now)
            moved.append({"name": row.name, **_clock(tx, row, decode_timing(row.timing_json), anchor)})
            tx.after_commit.jobs.append((row.name, "updated"))
    tx.update_each(tx.tables.jobs, moved)
    return len(moved)


def _clock(tx: Tx, row: Row, timing: Timing, anchor: datetime) -> dict[str, Any]:
    """Return the columns of a job that owes the instants after `anchor`."""
    timetable = timing.timetable(row.zone, anchor)
    following = row.next_run_at if timing.has_schedule_in_code else timetable.next_after(anchor)
    position = Position(mark(anchor, timing, row.zone)) if timing.calendar else None
    clock = {"anchor": anchor, "next_run_at": following, "calendar_position": encode_position(position)}
    return {**clock, **deadlines.after_change({**row._mapping, **clock}, timing, False, tx.now)}


def pass_over(tx: Tx, last_runs: Mapping[str, datetime]) -> dict[str, datetime]:
    """Move the clock of each job that owes an instant which its last run has covered.

    An interval of a periodic task counts from that run only once its row is applied again. So such jobs
    owe nothing for now, and are returned for `make_up_latest` to follow.
    """
    moved, of_rows = [], {}
    for row in jobs.by_name(tx, last_runs, lock=True).values():
        last = min(last_runs[row.name], tx.now)
        if row.problem or jobs.clock_damage(row) or not row.next_run_at or row.next_run_at > last:
            continue
        try:
            timing = decode_timing(row.timing_json)
        except ValueError:
            continue  # planning sets it aside
        if is_of_row := row.source == PERIODIC_TASKS:
            of_rows[row.name] = last
        clock = _clock(tx, row, timing, tx.now if is_of_row else last)
        digest = None if is_of_row else row.declared_digest
        moved.append(
            {
                "name": row.name,
                **clock,
                "last_planned_at": last,
                "owed_since": None,
                "declared_digest": digest,
            }
        )
    tx.update_each(tx.tables.jobs, moved)
    return of_rows


def make_up_latest(tx: Tx, due_after: Mapping[str, datetime]) -> None:
    """Make each job due at its latest instant after the given time, if it has had one."""
    moved = []
    for row in jobs.by_name(tx, due_after, lock=True).values():
        if not jobs.pause_reason(row):
            timetable = decode_timing(row.timing_json).timetable(row.zone, row.anchor)
            for at in timetable.latest(due_after[row.name], tx.now, 1):
                moved.append({"name": row.name, "anchor": at - TICK, "next_run_at": at, "owed_since": at})
    tx.update_each(tx.tables.jobs, moved)
