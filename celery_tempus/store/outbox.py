"""The runs table as the outbox: take a batch under a lease, and later say what became of it."""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from celery_tempus.model.outcome import Outcome
from celery_tempus.model.timing import decode_timing, why_too_late
from celery_tempus.store import delayed_starts, due, endings, finishing, jobs, locks, queues, runs
from celery_tempus.store.dialects import Dialect
from celery_tempus.store.prebuilt import prebuilt
from celery_tempus.store.tables import Tables
from celery_tempus.store.tx import Row, Tx

LEASE = timedelta(seconds=2)
BATCH = 700  # more than one planning makes, so no backlog grows here


class Parcel(NamedTuple):
    """What publishing needs of a run."""

    seq: int
    id: str
    job: str | None
    task: str
    call_json: str
    in_code: bool
    from_beat_schedule: bool
    triggered_by: str
    attempt: int
    expires_at: datetime | None
    lock_key: str | None
    sender: str | None = None  # of an earlier lease, under which it may have been published


@dataclass(slots=True)
class Batch:
    taken_at: datetime
    sender: str = field(default_factory=lambda: uuid.uuid4().hex)
    runs: list[Parcel] = field(default_factory=list)
    tracking: queues.Tracking = field(default_factory=queues.Tracking)
    has_waiters: bool = False  # some run is waiting for a lock, or has just got it

    def lease(self) -> dict[str, Any]:
        return {"sender": self.sender, "wake_at": self.taken_at + LEASE, "sent_at": self.taken_at}


class Destination(NamedTuple):
    queue: str | None
    priority: int | None
    is_tracked: bool
    expires_in: float | None = None  # a deadline that only publishing revealed


@dataclass(slots=True)
class Receipt:
    """What became of a batch. Runs that it does not name were not published."""

    published: dict[Destination, list[Parcel]] = field(default_factory=lambda: defaultdict(list))
    refused: dict[str, Outcome] = field(default_factory=dict)
    is_in_doubt: bool = False  # or they were, and the broker's answer was lost


def _select(tables: Tables) -> Any:
    c = tables.runs.c
    return select(
        *(c[name] for name in Parcel._fields),
        *(c.resends, c.lock_wanted, c.lock_held, c.waited),
        *(c.created_at, c.planned_at, c.due_at, c.wake_at, c.started_at),
    )


@prebuilt
def _due_runs(tables: Tables, has_jobs_in_code: bool, spare_lapsed: bool) -> due.DueQueries:
    c = tables.runs.c
    query = _select(tables).where(due.can_fire(c.in_code, c.job, has_jobs_in_code))
    return due.queries(query.where(c.sender.is_(None)) if spare_lapsed else query, c.wake_at, BATCH)


def take(
    tx: Tx,
    horizon: datetime,
    jobs_in_code: Collection[str],
    spare_lapsed: bool = False,
    own: Collection[str] = (),
) -> Batch:
    """A lapsed lease may yet be settled, so it is left alone with `spare_lapsed` or if it is our `own`."""
    rows = due.lock_due(tx, _due_runs(tx.tables, bool(jobs_in_code), spare_lapsed), jobs_in_code)
    wanted = [row for row in rows if row.sender not in own and _is_still_wanted(tx, row, horizon)]
    return _lease(tx, delayed_starts.judge_overlap(tx, wanted))


def take_one(tx: Tx, run_id: str) -> Batch:
    """Take a run that this transaction has just made, for its maker to publish."""
    c = tx.tables.runs.c
    return _lease(tx, tx.all(_select(tx.tables).where(c.id == run_id, c.wake_at <= tx.now)))


def _lease(tx: Tx, rows: Sequence[Row]) -> Batch:
    admitted = locks.admit(tx, rows)
    batch = Batch(tx.clock.now())  # reading large rows can take a good part of a lease
    runs.update(tx, admitted, **batch.lease())
    batch.runs = [Parcel(*row[: len(Parcel._fields)]) for row in admitted]
    batch.has_waiters = len(admitted) < len(rows) or any(row.waited for row in admitted)
    if admitted:
        batch.tracking = queues.tracking(tx)
    return batch


def insert_taken(tx: Tx, new: Sequence[runs.NewRun]) -> Batch:
    """Insert due runs that have no other in their way, with their locks held and already under a lease."""
    batch = Batch(tx.clock.now())
    lease = batch.lease()
    numbers = runs.insert_new(tx, [{**run, **lease, "lock_held": run["lock_key"]} for run in new])
    # A unique key refused the others: their instant has had its run, or someone has just taken their lock.
    runs.insert(tx, [run for run in new if run["id"] not in numbers], skip_duplicates=True)
    rest = itemgetter(*Parcel._fields[1:-1])
    batch.runs = [Parcel(numbers[run["id"]], *rest(run)) for run in new if run["id"] in numbers]
    if batch.runs:
        batch.tracking = queues.tracking(tx)
    return batch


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
        if not jobs.lock_or_pass(tx, [row.job]):
            finishing.expire(tx, row.id)
        return False
    if row.triggered_by == "schedule" and row.attempt == 1 and not row.waited and not row.resends:
        slept_through = max(row.created_at, row.due_at) < horizon
        if slept_through and (job := jobs.find(tx, row.job)):
            reason = _catch_up_verdict(tx, row, job)
    if reason and not jobs.lock_or_pass(tx, [row.job]):
        finishing.end_unstarted(tx, row, "missed", reason)
    return reason is None


def _catch_up_verdict(tx: Tx, row: Row, job: Row) -> str | None:
    try:
        timing = decode_timing(job.timing_json)
        return why_too_late(timing, job.zone, job.anchor, row.planned_at, tx.now)
    except ValueError:
        return None


@prebuilt
def _update_leased(tables: Tables, dialect: Dialect) -> Any:
    c = tables.runs.c
    # Every change of state clears the sender, so these are still pending.
    return tables.runs.update().where(dialect.among(c.seq, "numbers"), c.sender == bindparam("lease"))


def settle(tx: Tx, batch: Batch, receipt: Receipt) -> None:
    """A worker may have got to a run first, so only rows that are still under this lease change."""
    table = tx.tables.runs
    c = table.c

    leased = _update_leased(tx.tables, tx.dialect)

    def change(parcels: Sequence[Parcel], statement: Any = leased, **values: Any) -> int:
        numbers = tx.dialect.listed([parcel.seq for parcel in parcels])
        return tx.execute(statement, {**values, "numbers": numbers, "lease": batch.sender}).rowcount

    for destination, parcels in receipt.published.items():
        where: dict[str, Any] = {"queue": destination.queue, "priority": destination.priority}
        if destination.expires_in is not None:
            where["expires_at"] = batch.taken_at + timedelta(seconds=destination.expires_in)
        if destination.is_tracked:
            change(parcels, **where, state="queued", wake_at=None, sender=None)
            continue
        changed = change(parcels, **where, **endings.RELEASED, state="sent", reason=None, finished_at=tx.now)
        locks.wake_next(tx, {parcel.lock_key for parcel in parcels if parcel.lock_key})
        if changed < len(parcels):
            # Cancelled while it was being published, to a queue where that may stop nobody.
            too_late = (
                c.seq.in_([parcel.seq for parcel in parcels]),
                c.state == "cancelled",
                c.started_at.is_(None),
            )
            tx.execute(table.update().where(*too_late).values(state="sent", cancel_reason=c.reason, **where))
    for run_id, outcome in receipt.refused.items():
        if row := tx.first(select(table).where(c.id == run_id, c.sender == batch.sender).with_for_update()):
            finishing.conclude(tx, row, outcome)
    if len(receipt.refused) + sum(map(len, receipt.published.values())) < len(batch.runs):
        # A run that may have been published keeps the name of that lease, for the next taker to ask about.
        by_doubt: dict[str | None, list[Parcel]] = defaultdict(list)
        for parcel in batch.runs:
            by_doubt[parcel.sender or (batch.sender if receipt.is_in_doubt else None)].append(parcel)
        for sender, parcels in by_doubt.items():
            change(parcels, leased.values(wake_at=c.due_at), sender=sender, sent_at=None)
        tx.news.has_work = True
