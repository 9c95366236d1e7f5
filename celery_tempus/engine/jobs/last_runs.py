"""Letting new jobs go on from their last run under another scheduler."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime

from celery_tempus.db.transaction import Tx
from celery_tempus.engine.jobs import deadlines, jobs
from celery_tempus.model.position import Position, encode_position, mark
from celery_tempus.model.timing import TICK, decode_timing


def count_from(tx: Tx, last_runs: Mapping[str, datetime]) -> int:
    """Set each job's clock by its last run, unless it has been planned. Returns how many were set."""
    moved = []
    for row in jobs.by_name(tx, last_runs, lock=True).values():
        if row.next_run_at and not row.last_planned_at:
            anchor = min(last_runs[row.name], tx.now)
            timing = decode_timing(row.timing_json)
            timetable = timing.timetable(row.zone, anchor)
            following = row.next_run_at if timing.has_schedule_in_code else timetable.next_after(anchor)
            position = Position(mark(anchor, timing, row.zone)) if timing.calendar else None
            clock = {
                "anchor": anchor,
                "next_run_at": following,
                "calendar_position": encode_position(position),
            }
            judging = deadlines.after_change({**row._mapping, **clock}, timing, False, tx.now)
            moved.append({"name": row.name, **clock, **judging})
            tx.after_commit.jobs.append((row.name, "updated"))
    tx.update_each(tx.tables.jobs, moved)
    return len(moved)


def make_up_latest(tx: Tx, due_after: Mapping[str, datetime]) -> None:
    """Make each new job due at its latest instant after the given time, if it has had one."""
    moved = []
    for row in jobs.by_name(tx, due_after).values():
        if not row.paused:
            timetable = decode_timing(row.timing_json).timetable(row.zone, row.anchor)
            for at in timetable.latest(due_after[row.name], tx.now, 1):
                moved.append({"name": row.name, "anchor": at - TICK, "next_run_at": at, "owed_since": at})
    tx.update_each(tx.tables.jobs, moved)
