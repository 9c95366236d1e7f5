"""Puts right what was written while the database's clock was ahead, once it has been set back."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.db.types import UNREADABLE
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.runs import runs
from celery_tempus.model.run import WAITING
from celery_tempus.model.timing import decode_timing, missed_between

SLACK = timedelta(seconds=3)  # more than processes differ by in their estimates of the time, or a lease lasts
_RECORDS = ("anchor", "last_planned_at", "updated_at")  # of the past, so never rightly ahead of the clock
_CAUSE = "while the database's clock was ahead"


def jobs_ahead(tx: Tx, was_set_back: bool) -> list[str]:
    """Return the jobs written at a time yet to come. Schedules in code and damaged jobs keep no record."""
    c = tx.tables.jobs.c
    ahead = tx.now + SLACK
    is_ahead = (c.anchor > ahead) | (c.last_planned_at > ahead) | (c.updated_at > ahead)
    if was_set_back:
        is_ahead |= (c.in_code | c.problem.is_not(None)) & (c.next_run_at > ahead)
    return tx.column(select(c.name).where(is_ahead))


def rewind_jobs(tx: Tx, names: Collection[str]) -> None:
    """Let these jobs go on from now. An instant that ran early keeps its run, and gets no other."""
    table = tx.tables.jobs
    for row in jobs.by_name(tx, names, lock=True).values():
        values: dict[str, Any] = {name: tx.now for name in _RECORDS if _is_after(getattr(row, name), tx.now)}
        if _is_after(row.last_planned_at, tx.now):
            _take_back_verdicts(tx, row)
            if not _is_after(row.has_runs_until, row.last_planned_at):
                values["has_runs_until"] = row.last_planned_at
        values.update(jobs.clock_after(row, values, tx.now))
        tx.execute(table.update().where(table.c.name == row.name).values(values))


def _is_after(moment: Any, other: datetime) -> bool:
    return moment is not None and moment is not UNREADABLE and bool(moment > other)


def _take_back_verdicts(tx: Tx, job: Row) -> None:
    """Remove the `missed` and `skipped` rows of instants that have yet to come."""
    table = tx.tables.runs
    c = table.c
    query = select(c.seq, c.planned_at, c.missed_until).where(
        c.job == job.name,
        c.created_at > tx.now,
        c.triggered_by == "schedule",
        c.state.in_(("missed", "skipped")),
        c.sent_at.is_(None),
    )
    for row in tx.all(query):
        if row.planned_at > tx.now:
            tx.execute(table.delete().where(c.seq == row.seq))
        elif _is_after(row.missed_until, tx.now):
            with suppress(ValueError):
                timetable = decode_timing(job.timing_json).timetable(job.zone, job.anchor)
                last = max([row.planned_at, *timetable.latest(row.planned_at, tx.now, 1)])
                missed = missed_between(timetable, row.planned_at, last, _CAUSE)
                runs.update(tx, [row], missed_until=last, reason=missed.reason, finished_at=tx.now)


def runs_ahead(tx: Tx) -> list[int]:
    """Return the waiting runs that were made, sent or retried at a time that has yet to come."""
    c, attempts = tx.tables.runs.c, tx.tables.attempts.c
    ahead = tx.now + SLACK
    ended_ahead = (
        select(attempts.run_id).where(attempts.run_id == c.id, attempts.finished_at > ahead).exists()
    )
    was_woken = (c.wake_at > ahead) & (c.wake_at > c.due_at)
    is_ahead = (c.created_at > ahead) | (c.sent_at > ahead) | was_woken | ((c.attempt > 1) & ended_ahead)
    return tx.column(select(c.seq).where(c.state.in_(WAITING), is_ahead))


def rewind_runs(tx: Tx, numbers: Collection[int]) -> None:
    c = tx.tables.runs.c
    times = (c.created_at, c.due_at, c.wake_at, c.sent_at, c.sealed_at)
    query = select(
        c.seq, c.id, c.job, c.state, c.triggered_by, c.attempt, c.sender, c.lock_held, *times, c.awaits_steps
    )
    is_waiting = c.state.in_(WAITING)
    for row in tx.all(query.where(c.seq.in_(numbers), is_waiting).order_by(c.seq).with_for_update()):
        values: dict[str, Any] = {"created_at": min(row.created_at, tx.now)}
        if _is_after(row.sent_at, tx.now):
            values["sent_at"] = tx.now
            if row.sealed_at == row.sent_at:
                values["sealed_at"] = tx.now
        if row.state == "pending":
            due_at = values["due_at"] = _true_due_at(tx, row)
            if row.sender:
                values["wake_at"] = min(row.wake_at, tx.now + SLACK)
            elif row.wake_at or (due_at > tx.now and not row.awaits_steps):
                values["wake_at"] = due_at
        runs.update(tx, [row], **values)


def _true_due_at(tx: Tx, row: Row) -> datetime:
    """Count a run's wait again from now. A time that was asked for stays, since nothing may start early."""
    due_at: datetime = row.due_at
    attempts = tx.tables.attempts
    last_attempt = (attempts.c.run_id == row.id) & (attempts.c.number == row.attempt - 1)
    if row.attempt > 1 and (ended := tx.scalar(select(attempts.c.finished_at).where(last_attempt))):
        since: datetime = ended
        tx.execute(attempts.update().where(last_attempt).values(finished_at=min(since, tx.now)))
    elif row.lock_held and row.job:
        return min(due_at, tx.now)  # its turn has come, and it would hold up its job
    elif row.triggered_by == "schedule" or (row.job is None and due_at != row.created_at):
        return due_at
    else:
        since = row.created_at
    return due_at - max(since - tx.now, timedelta(0))


def rewind_workflows(tx: Tx) -> None:
    """Show beat the workflows whose time lies ahead, and count a timeout that began then from now."""
    table = tx.tables.canvases
    c = table.c
    query = select(c.seq, c.timeout, c.timeout_at).where(c.wake_at > tx.now + SLACK)
    for row in tx.all(query.order_by(c.run_id).with_for_update()):
        timeout_at = row.timeout_at and min(row.timeout_at, tx.now + timedelta(seconds=row.timeout))
        tx.update_each(table, [{"seq": row.seq, "wake_at": tx.now, "timeout_at": timeout_at}])


def rewind_leases(tx: Tx, worker_lease: timedelta) -> None:
    """Move heartbeats back, or a process that has gone would count as live until the clock caught up."""
    workers, replicas, ahead = tx.tables.workers, tx.tables.replicas, tx.now + SLACK
    renewed = {"seen_at": tx.now, "alive_until": tx.now + worker_lease}
    tx.execute(workers.update().where(workers.c.seen_at > ahead, ~workers.c.stopped).values(renewed))
    tx.execute(replicas.update().where(replicas.c.seen_at > ahead).values(seen_at=tx.now, serving_since=None))
