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

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import NOW, by_key, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.cluster import queues
from celery_tempus.engine.jobs import due, jobs
from celery_tempus.engine.limits import admission, run_limits, timers
from celery_tempus.engine.runs import finishing, new_runs, runs, transitions
from celery_tempus.engine.workflows import starting
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run import Trigger
from celery_tempus.model.states import Transition
from celery_tempus.model.timing import decode_timing, why_too_late

PUBLISH_LEASE = timedelta(seconds=2)
_LONGEST_POSTPONEMENT = timedelta(seconds=30)
_QUEUE_FULL = "The broker has refused its message for now, as it does when a queue is full."
_IN_DOUBT = "It is in doubt whether its message arrived, so it is not sent again."
BATCH = 700  # more than one planning makes, so no backlog grows here


class OutboxRun(NamedTuple):
    """What publishing needs of a run."""

    seq: int
    id: str
    job: str | None
    task: str
    call_json: str
    in_code: bool
    from_beat_schedule: bool
    triggered_by: Trigger
    attempt: int
    planned_at: datetime
    instant: datetime | None
    expires_at: datetime | None
    lock_key: str | None
    parent_id: str | None
    # The rest is empty for a run that has just been planned.
    task_retry_json: str | None = None
    message_json: str | None = None
    sender: str | None = None  # of an earlier lease, under which it may have been published
    earlier_senders: str | None = None  # of the leases before that one, which lapsed too
    sent_at: datetime | None = None  # when it was last leased, unless that surely published nothing
    resends: int = 0
    plain_attempt: int | None = None
    always_sealed: bool = False
    trace_json: str | None = None
    due_at: datetime | None = None
    is_too_late: bool = False  # to send, yet it cannot be called missed: the earlier lease may have sent it

    @property
    def lock_wanted(self) -> str | None:
        return self.lock_key

    @property
    def lapsed_leases(self) -> set[str]:
        """The leases under which it may have been published without a record."""
        return {self.sender, *(self.earlier_senders or "").split()} if self.sender else set()

    @property
    def may_have_sealed_copy(self) -> bool:
        return bool(self.sent_at or self.sender or self.resends) and self.plain_attempt != self.attempt


_COLUMNS = OutboxRun._fields[:-1]
_COLUMNS_OF_NEW_RUNS = _COLUMNS[1 : _COLUMNS.index("task_retry_json")]


@dataclass(slots=True)
class Batch:
    """Runs that one process has leased for publishing. `sender` names the lease in their rows."""

    taken_at: datetime
    sender: str = field(default_factory=lambda: uuid.uuid4().hex)
    runs: list[OutboxRun] = field(default_factory=list)
    tracking: queues.Tracking = field(default_factory=queues.Tracking)
    has_waiters: bool = False  # some run may be waiting for another to end

    def lease(self) -> dict[str, Any]:
        return {"sender": self.sender, "wake_at": self.taken_at + PUBLISH_LEASE, "sent_at": self.taken_at}


class Destination(NamedTuple):
    """Where and how a message was published."""

    queue: str | None
    priority: int | None
    is_sealed: bool
    expires_in: float | None = None  # a deadline that only publishing revealed
    is_broadcast: bool = False


@dataclass(slots=True)
class PublishResult:
    """What became of a batch. Runs that it does not name were not published."""

    published: dict[Destination, list[OutboxRun]] = field(default_factory=lambda: defaultdict(list))
    unanswered: dict[Destination, list[OutboxRun]] = field(default_factory=lambda: defaultdict(list))
    refused: dict[str, Outcome] = field(default_factory=dict)  # for good
    postponed: list[OutboxRun] = field(default_factory=list)  # their queue is full
    to_send_plain: list[OutboxRun] = field(default_factory=list)  # once their sealed copies cannot claim
    # By a run's `seq`: the lease whose marker on Redis will tell whether it arrived, or None if it has not.
    to_look_up: dict[int, str | None] = field(default_factory=dict)


def _select(tables: Tables) -> Any:
    c = tables.runs.c
    return select(
        *(c[name] for name in _COLUMNS),
        *(c.state, c.lock_wanted, c.lock_held, c.waited, c.limits_json, c.has_steps, c.workflow_job),
        *(c.created_at, c.wake_at, c.started_at),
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
    """Lease a batch of due runs for publishing, and end those that are too late.

    A lapsed lease may yet be recorded, so it is left alone with `spare_lapsed` or if it is our `own`.
    """
    rows = due.lock_due(tx, _due_runs(tx.tables, bool(jobs_in_code), spare_lapsed), jobs_in_code)
    wanted, too_late = [], set()
    for row in rows:
        if row.sender in own:
            continue
        is_expired = row.expires_at is not None and row.expires_at <= tx.now
        reason = None if is_expired else _catch_up_verdict(tx, row, horizon)
        if row.sender or not (is_expired or reason):
            wanted.append(row)
            too_late.update([row.seq] if is_expired or reason else [])
        elif jobs.lock_or_pass(tx, [row.job]):
            continue
        elif reason:
            finishing.skip(tx, row, "missed", reason)
        else:
            finishing.expire(tx, row.id)
    keys = timers.due(tx)
    admitted = admission.admit(tx, wanted, keys)
    batch = _lease(tx, admitted, _ready_to_go(tx, admitted.woken), too_late)
    batch.has_waiters |= bool(keys) or len(admitted.runs) < len(wanted)
    return batch


def _ready_to_go(tx: Tx, numbers: Sequence[int]) -> Sequence[Row]:
    """Return the runs that a limit has just admitted, but for those that a later `take` must judge."""
    given = {"numbers": tx.dialect.listed(numbers), "now": tx.now}
    return tx.all(_unexpired(tx.tables, tx.dialect), given) if numbers else []


@by_key
def _unexpired(tables: Tables, dialect: Dialect) -> Any:
    c = tables.runs.c
    is_in_time = c.expires_at.is_(None) | (c.expires_at > NOW)
    return _select(tables).where(dialect.among(c.seq, "numbers"), ~c.in_code, is_in_time).order_by(c.seq)


def take_one(tx: Tx, run_id: str) -> Batch:
    """Take a run that has just been made, for its maker to publish."""
    c = tx.tables.runs.c
    query = _select(tx.tables).where(c.id == run_id, c.wake_at <= tx.now)
    rows = tx.all(query.with_for_update(skip_locked=True))
    had_work, tx.after_commit.has_work = tx.after_commit.has_work, False
    batch = _lease(tx, admission.admit(tx, rows))
    tx.after_commit.has_work |= had_work and not batch.runs  # or beat has nothing to do for this run
    return batch


def _lease(
    tx: Tx, verdict: admission.Admitted, woken: Sequence[Row] = (), too_late: Collection[int] = ()
) -> Batch:
    starting.begin(tx, [row for row in verdict.runs if row.has_steps])  # a workflow has no message of its own
    admitted = [*woken, *(row for row in verdict.runs if not row.has_steps)]
    batch = Batch(tx.clock.now())  # reading large rows can take a good part of a lease
    batch.runs = [OutboxRun._make((*row[: len(_COLUMNS)], row.seq in too_late)) for row in admitted]
    runs.update(tx, admitted, **batch.lease(), earlier_senders=None)
    # If this lease lapses before their markers are read, the next holder must read them.
    lapsed = [
        {"seq": run.seq, "earlier_senders": " ".join(run.lapsed_leases)} for run in batch.runs if run.sender
    ]
    tx.update_each(tx.tables.runs, lapsed)
    if verdict.limited:
        batch.runs = [
            run._replace(always_sealed=True) if run.seq in verdict.limited else run for run in batch.runs
        ]
    batch.has_waiters = any(row.waited or row.triggered_by == "step" for row in admitted)
    if admitted:
        batch.tracking = queues.tracking(tx)
    return batch


def insert_leased(tx: Tx, new: Sequence[new_runs.NewRun]) -> Batch:
    """Insert due runs that have no other in their way, with their locks held and already under a lease."""
    limited = run_limits.may_have_limits(tx, new)
    batch = Batch(tx.clock.now())
    lease = batch.lease()
    unlimited = [admission.admit_new(run | lease) for run in new if run["id"] not in limited]
    numbers = transitions.insert_leased(tx, unlimited)
    # The others have limits, or their instant has had its run, or someone has just taken their lock.
    transitions.insert(tx, [run for run in new if run["id"] not in numbers], skip_duplicates=True)
    rest = itemgetter(*_COLUMNS_OF_NEW_RUNS)
    batch.runs = [OutboxRun(numbers[run["id"]], *rest(run)) for run in new if run["id"] in numbers]
    if batch.runs:
        batch.tracking = queues.tracking(tx)
    return batch


def of_new_run(seq: int, run: new_runs.NewRun) -> OutboxRun:
    """Return what publishing needs of a run that has just been inserted."""
    return OutboxRun(seq, **{name: run[name] for name in (*_COLUMNS_OF_NEW_RUNS, "trace_json")})


def renew(tx: Tx, batch: Batch) -> datetime | None:
    """Extend a lease that has not lapsed. Returns its new end."""
    table = tx.tables.runs
    c = table.c
    mine = (c.seq.in_([row.seq for row in batch.runs]), c.sender == batch.sender, c.wake_at > tx.now)
    until = tx.now + PUBLISH_LEASE
    return until if tx.execute(table.update().where(*mine).values(wake_at=until)).rowcount else None


def _catch_up_verdict(tx: Tx, row: Row, horizon: datetime) -> str | None:
    """Say why `catch_up` rules out a run that was planned before a downtime and not sent, if it does."""
    is_first_try = row.triggered_by == "schedule" and row.attempt == 1 and not (row.waited or row.resends)
    if not is_first_try or max(row.created_at, row.due_at) >= horizon:
        return None
    job = jobs.find(tx, row.job)
    if job is None:
        return None
    try:
        timing = decode_timing(job.timing_json)
        return why_too_late(timing, job.zone, job.anchor, row.planned_at, tx.now)
    except ValueError:
        return None


@prebuilt
def _update_leased(tables: Tables, dialect: Dialect) -> Any:
    c = tables.runs.c
    # Every change of state clears the sender, so a run that a worker got to first does not match.
    return tables.runs.update().where(dialect.among(c.seq, "numbers"), c.sender == bindparam("lease"))


def record_batch(tx: Tx, batch: Batch, result: PublishResult) -> None:
    """Record what became of a batch, and put the rest of it back. Safe to repeat."""
    table = tx.tables.runs
    c = table.c
    record_published(tx, batch, result)
    for run_id, outcome in result.refused.items():
        if row := tx.first(select(table).where(c.id == run_id, c.sender == batch.sender).with_for_update()):
            finishing.end_attempt(tx, Transition.GIVE_UP, row, outcome)
    if len(result.refused) + sum(map(len, result.published.values())) >= len(batch.runs):
        return
    leased = _update_leased(tx.tables, tx.dialect)
    plain = {"plain_attempt": c.attempt, "wake_at": c.due_at, "sender": None, "lease": batch.sender}
    runs.execute_for(tx, leased, result.to_send_plain, plain)
    postponed = {run.seq for run in result.postponed}
    unpublished = defaultdict(list)
    for run in batch.runs:
        sender = result.to_look_up.get(run.seq, run.sender)
        sent_at = batch.taken_at if sender or run.sender else run.sent_at
        wake_at = _next_try(tx, run) if run.seq in postponed else None
        unpublished[sender, sent_at, wake_at].append(run)
    for (sender, sent_at, wake_at), group in unpublished.items():
        values = {"lease": batch.sender, "sender": sender, "sent_at": sent_at, "wake_at": wake_at or c.due_at}
        why = {"reason": _QUEUE_FULL, "is_postponed": True} if wake_at else {}
        runs.execute_for(tx, leased, group, {**values, **why})
    tx.after_commit.has_work = True


def _next_try(tx: Tx, run: OutboxRun) -> datetime:
    """Return when to try a full queue again: the longer a run has waited, the less often."""
    seconds = max((tx.now - (run.due_at or run.planned_at)).total_seconds() // 4, 1)
    return tx.now + min(timedelta(seconds=seconds), _LONGEST_POSTPONEMENT)


def record_published(tx: Tx, batch: Batch, result: PublishResult) -> None:
    """Record the runs whose messages have arrived, or may have."""
    for reason, by_destination in ((None, result.published), (_IN_DOUBT, result.unanswered)):
        for destination, group in by_destination.items():
            where = columns_of(destination, batch.taken_at)
            if destination.is_sealed:  # if it has not arrived, it has vanished, and is sent again
                transitions.publish_sealed(tx, group, batch.sender, **where)
            else:
                transitions.publish_plain(tx, group, batch.sender, reason, **where)


def columns_of(destination: Destination, sent_at: datetime) -> dict[str, Any]:
    """Return what a run's row learns from its publishing."""
    columns: dict[str, Any] = {"sealed_at": sent_at if destination.is_sealed else None}
    if destination.queue is not None:
        columns.update(queue=destination.queue, priority=destination.priority)
    if destination.expires_in is not None:
        columns["expires_at"] = sent_at + timedelta(seconds=destination.expires_in)
    return columns
