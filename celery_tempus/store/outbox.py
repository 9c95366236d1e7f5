"""The runs table as the outbox: take a batch under a lease, and later say what became of it."""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import select

from celery_tempus.model.outcome import Outcome
from celery_tempus.model.timing import decode_timing, why_too_late
from celery_tempus.store import due, endings, finishing, jobs, locks, planning, queues, runs
from celery_tempus.store.tx import Row, Tx

LEASE = timedelta(seconds=2)
BATCH = planning.BATCH + 2 * due.OVERTAKING  # more than one planning makes, so no backlog grows here


@dataclass(slots=True)
class Batch:
    sender: str
    taken_at: datetime
    runs: Sequence[Row]
    tracking: queues.Tracking
    has_waiters: bool = False  # some run is waiting for a lock, or has just got it


class Destination(NamedTuple):
    queue: str | None
    priority: int | None
    is_tracked: bool
    expires_in: float | None = None  # a deadline that only publishing revealed


@dataclass(slots=True)
class Receipt:
    """What became of a batch. Runs that it does not name were not published."""

    published: dict[Destination, list[int]] = field(default_factory=lambda: defaultdict(list))
    refused: dict[str, Outcome] = field(default_factory=dict)


def _columns(tx: Tx) -> list[Any]:
    c = tx.tables.runs.c
    return [
        *(c.seq, c.id, c.job, c.task, c.call_json, c.in_code, c.from_beat_schedule, c.triggered_by),
        *(c.attempt, c.resends, c.lock_key, c.lock_wanted, c.lock_held, c.waited),
        *(c.created_at, c.planned_at, c.due_at, c.wake_at, c.expires_at, c.started_at),
    ]


def take(tx: Tx, horizon: datetime, jobs_in_code: Collection[str], spare_lapsed: bool = False) -> Batch:
    """With `spare_lapsed`, leave the runs of a lapsed lease to their sender, who may yet account for them."""
    c = tx.tables.runs.c
    query = select(*_columns(tx)).where(due.can_fire(c.in_code, c.job, jobs_in_code))
    if spare_lapsed:
        query = query.where(c.sender.is_(None))
    rows = due.lock_due(tx, query, c.wake_at, BATCH)
    return _lease(tx, [row for row in rows if _is_still_wanted(tx, row, horizon)])


def take_one(tx: Tx, run_id: str) -> Batch:
    """Take a run that this transaction has just made, for its maker to publish."""
    c = tx.tables.runs.c
    return _lease(tx, tx.all(select(*_columns(tx)).where(c.id == run_id, c.wake_at <= tx.now)))


def _lease(tx: Tx, rows: Sequence[Row]) -> Batch:
    admitted = locks.admit(tx, rows)
    sender = uuid.uuid4().hex
    now = tx.clock.now()  # reading large rows can take a good part of a lease
    runs.update(tx, admitted, sender=sender, wake_at=now + LEASE, sent_at=now)
    has_waiters = len(admitted) < len(rows) or any(row.waited for row in admitted)
    return Batch(sender, now, admitted, queues.tracking(tx) if admitted else queues.Tracking(), has_waiters)


def renew(tx: Tx, batch: Batch) -> datetime | None:
    """Extend a lease that has not lapsed. Returns its new end."""
    table = tx.tables.runs
    c = table.c
    mine = (c.seq.in_([row.seq for row in batch.runs]), c.sender == batch.sender, c.wake_at > tx.now)
    return (
        tx.now + LEASE
        if tx.execute(table.update().where(*mine).values(wake_at=tx.now + LEASE)).rowcount
        else None
    )


def _is_still_wanted(tx: Tx, row: Row, horizon: datetime) -> bool:
    reason = None
    if row.expires_at and row.expires_at <= tx.now:
        finishing.expire(tx, row.id)
        return False
    if row.triggered_by == "schedule" and row.attempt == 1 and not row.waited and not row.resends:
        slept_through = max(row.created_at, row.due_at) < horizon
        if slept_through and (job := jobs.find(tx, row.job)) and row.planned_at > job.anchor:
            reason = _catch_up_verdict(tx, row, job)
    if reason:
        endings.end(tx, [row], "missed", reason)
    return reason is None


def _catch_up_verdict(tx: Tx, row: Row, job: Row) -> str | None:
    try:
        timing = decode_timing(job.timing_json)
        return why_too_late(timing, timing.timetable(job.zone, job.anchor), row.planned_at, tx.now)
    except ValueError:
        return None


def settle(tx: Tx, batch: Batch, receipt: Receipt) -> None:
    """A worker may have got to a run first, so only rows that are still under this lease change."""
    table = tx.tables.runs
    c = table.c
    leased = (c.state == "pending") & (c.sender == batch.sender)
    for destination, numbers in receipt.published.items():
        where: dict[str, Any] = {"queue": destination.queue, "priority": destination.priority}
        if destination.expires_in is not None:
            where["expires_at"] = batch.taken_at + timedelta(seconds=destination.expires_in)
        if destination.is_tracked:
            queued = {**where, "state": "queued", "wake_at": None, "sender": None}
            tx.execute(table.update().where(c.seq.in_(numbers), leased).values(queued))
        else:
            query = select(c.seq, c.lock_wanted).where(c.seq.in_(numbers), leased)
            rows = tx.all(query.with_for_update())
            endings.end(tx, rows, "sent", None, **where)
            if len(rows) < len(numbers):
                # Cancelled while it was being published, to a queue where that may stop nobody.
                too_late = table.update().where(
                    c.seq.in_(numbers), c.state == "cancelled", c.started_at.is_(None)
                )
                tx.execute(too_late.values(state="sent", cancel_reason=c.reason, **where))
    for run_id, outcome in receipt.refused.items():
        if row := tx.first(select(table).where(c.id == run_id, leased).with_for_update()):
            finishing.conclude(tx, row, outcome)
    if len(receipt.refused) + sum(map(len, receipt.published.values())) < len(batch.runs):
        unsent = c.seq.in_([row.seq for row in batch.runs])
        tx.execute(table.update().where(unsent, leased).values(wake_at=c.due_at, sender=None, sent_at=None))
        tx.news.has_work = True
