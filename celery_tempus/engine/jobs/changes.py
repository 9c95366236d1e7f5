"""Pauses, resumes and deletes jobs."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select

from celery_tempus.db.transaction import AuditEntry, Row, Tx
from celery_tempus.engine.jobs import jobs, tags
from celery_tempus.engine.limits import declaring
from celery_tempus.engine.runs import cancelling, new_runs, runs, transitions
from celery_tempus.errors import InvalidInput
from celery_tempus.model.call import Call
from celery_tempus.model.text import stamp
from celery_tempus.model.timing import TICK, decode_timing
from celery_tempus.schedules import get_zone, to_utc

_MOST_RESUMED = 100


def record_dropped_instants(tx: Tx, old: Row, values: Mapping[str, Any]) -> None:
    """Leave a row for the due instants that a pause drops, or an edit of a job that could not be planned."""
    owed = jobs.owed_since(old, tx.now)
    following = values["next_run_at"]
    is_kept = values["anchor"] == old.anchor and following is not None and following <= tx.now
    if owed is None or owed > tx.now or is_kept:
        return
    with suppress(ValueError):
        timing = decode_timing(old.timing_json)
        if timing.has_schedule_in_code:
            return
        taken = runs.instants_with_runs(tx, old, owed)
        while owed in taken:
            owed = timing.timetable(old.zone, old.anchor).next_after(owed)
    if owed is None or owed > tx.now:
        return
    reason = f"Its instants from {stamp(owed)} on had not been planned when the job was changed or paused."
    call = Call.model_construct(task=old.task)
    run = new_runs.new_run(tx, call, "", "schedule", owed, job=old.name, missed_until=tx.now)
    transitions.insert(tx, [new_runs.not_run(run, "missed", reason)])


def change(tx: Tx, row: Row, what: str, as_of: datetime | None = None, **changes: Any) -> None:
    """Change columns of a locked job, and move its clock to suit, from now or from `as_of`."""
    table = tx.tables.jobs
    values = {**changes, **jobs.clock_after(row, changes, as_of or tx.now), "updated_at": tx.now}
    record_dropped_instants(tx, row, values)
    tx.execute(table.update().where(table.c.name == row.name).values(values))
    tx.after_commit.jobs.append((row.name, what))


def uncount_run(tx: Tx, name: str) -> None:
    """Give a job back one of its `max_runs`."""
    row = jobs.find(tx, name, lock=True)
    if row is None or not row.run_count:
        return
    if row.next_run_at is None and jobs.pause_reason(row) is None and _has_max_runs(row):
        change(tx, row, "updated", run_count=row.run_count - 1)  # its clock starts again
    else:
        table = tx.tables.jobs
        tx.execute(table.update().where(table.c.name == name).values(run_count=row.run_count - 1))


def _has_max_runs(row: Row) -> bool:
    try:
        return decode_timing(row.timing_json).max_runs is not None
    except ValueError:
        return False


def hold(
    tx: Tx, row: Row, by: str, reason: str, run_id: str | None = None, until: datetime | None = None
) -> None:
    change(
        tx,
        row,
        "paused",
        held_reason=reason,
        held_by=by,
        held_for=reason,
        held_by_run=run_id,
        held_until=until,
    )


def pause_if_failing(tx: Tx, name: str, max_failures: int, run_id: str) -> None:
    """Pause the job if this run's failure has brought it to `max_failures`."""
    job = jobs.find(tx, name, lock=True)
    if job and job.failures_in_row >= max_failures and not job.held_reason:
        reason = f"{job.failures_in_row} runs in a row failed (max_failures); the last was {run_id}."
        if job.failures_in_row == 1:
            reason = f"The run {run_id} failed (max_failures)."  # 0.1.0 looks for the word in brackets
        hold(tx, job, "failures", reason, run_id)


def pause(tx: Tx, name: str, reason: str, until: datetime | timedelta | None = None) -> None:
    """Pause a job until it is resumed, or until a time, which is in its zone if it has none."""
    row = jobs.require(tx, name, lock=True)
    end = None if until is None else _end_of_pause(tx, row, until)
    hold(tx, row, "operator", reason, until=end)
    detail = f"{reason} (until {stamp(end)})" if end else reason
    tx.after_commit.audit_entries.append(AuditEntry("paused", name, detail=detail))


def _end_of_pause(tx: Tx, row: Row, until: datetime | timedelta) -> datetime:
    try:
        end = tx.now + until if isinstance(until, timedelta) else to_utc(until, get_zone(row.zone))
        if end <= tx.now:
            raise ValueError(f"{stamp(end)} is not in the future")
    except ValueError as error:
        raise InvalidInput(
            f"Job {row.name!r} was not paused. until: {error}", {"until": str(error)}
        ) from None
    return end


def end_pauses(tx: Tx) -> int:
    """Resume a batch of the jobs whose pause has run out, as of its end. Returns how many there were."""
    table = tx.tables.jobs
    query = select(table).where(table.c.held_until <= tx.now).order_by(table.c.held_until)
    rows = tx.all(query.limit(_MOST_RESUMED).with_for_update(skip_locked=True))
    for row in rows:
        if until := jobs.held_until(row):
            is_edited = isinstance(row.anchor, datetime) and row.anchor >= until
            as_of = row.anchor if is_edited else until - TICK
            change(tx, row, "resumed", as_of, held_reason=None, held_until=None)
        else:
            tx.execute(table.update().where(table.c.name == row.name).values(held_until=None))
    return len(rows)


def resume(tx: Tx, name: str) -> None:
    row = jobs.require(tx, name, lock=True)
    if jobs.pause_reason(row) is None:
        return
    jobs.require_its_code(row)
    changes: dict[str, Any] = {"held_reason": None, "paused": False, "failures_in_row": 0, "skips_in_row": 0}
    changes["held_until"] = None
    if row.paused:
        changes["declared_digest"] = None  # a declared pause returns with the next reconciling
    if row.retired_reason:
        # Nothing declares it, so it becomes the operator's. Otherwise it would be retired again.
        changes.update(
            retired_reason=None, source=None, origin=None, declared_fields=None, declared_digest=None
        )
    change(tx, row, "resumed", **changes)


def delete(tx: Tx, name: str, cancels_runs: bool = True, version: str | None = None) -> None:
    table = tx.tables.jobs
    jobs.check_version(jobs.require(tx, name, lock=True), name, version)
    tx.execute(table.delete().where(table.c.name == name))
    tags.index(tx, {name: None})
    if cancels_runs:
        cancelling.cancel_waiting(tx, name, "Its job was deleted.")
    declaring.of_jobs(tx, {name: ()})
    tx.after_commit.jobs.append((name, "deleted"))
