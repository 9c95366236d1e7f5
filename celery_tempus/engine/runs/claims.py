"""The claim: at most one delivery of a message may start each attempt."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, select

from celery_tempus.db.prebuilt import NOW, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.limits import locks
from celery_tempus.engine.runs import endings, finishing, remaking, runs
from celery_tempus.engine.runs.remaking import LostRow
from celery_tempus.model.call import decode_call
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.ticket import RunHeader

_SEND_AGAIN_IN = timedelta(seconds=1)


@dataclass(frozen=True, slots=True)
class ClaimRequest:
    """One delivery of a run's message to one worker."""

    ticket: RunHeader
    token: str
    worker_id: str
    worker: str
    task_retry_json: str | None = None
    acks_late: bool = False
    time_limit: float | None = None
    task_lock: str | None = None


def _running(tx: Tx, claimant: ClaimRequest) -> dict[str, Any]:
    return {
        "state": "running",
        "claim": claimant.token,
        "worker_id": claimant.worker_id,
        "worker": claimant.worker,
        "task_retry_json": claimant.task_retry_json,
        "acks_late": claimant.acks_late,
        "task_lock": claimant.task_lock,
        "overdue_at": tx.now + timedelta(seconds=claimant.time_limit) if claimant.time_limit else None,
        "queue": claimant.ticket.queue or None,
        "started_at": tx.now,
        "finished_at": None,
        "wake_at": None,
        "sender": None,
        "reason": None,
        "vanished": 0,
    }


@prebuilt
def _claim_if_ready(tables: Tables, returning: bool, is_sealed: bool) -> Any:
    c = tables.runs.c
    statement = tables.runs.update().where(
        c.id == bindparam("run_id"),
        c.attempt == bindparam("number"),
        (c.state + "" == "pending") | (c.state + "" == "queued"),  # so that only the id's index can serve
        c.lock_key.is_(None) | c.lock_held.is_not(None),
        c.expires_at.is_(None) | (c.expires_at > NOW),
    )
    if is_sealed:
        statement = statement.where(c.plain_attempt.is_(None) | (c.plain_attempt != c.attempt))
    return statement.returning(tables.runs) if returning else statement


def claim_ready(tx: Tx, claimant: ClaimRequest) -> Row | None:
    """The usual case, in one statement. None leaves the verdict to `claim`."""
    if claimant.task_lock:
        return None
    ticket, returning = claimant.ticket, tx.connection.dialect.update_returning
    given = {**_running(tx, claimant), "run_id": ticket.run_id, "number": ticket.attempt, "now": tx.now}
    result = tx.execute(_claim_if_ready(tx.tables, returning, ticket.is_sealed), given)
    row = result.first() if returning else runs.find(tx, ticket.run_id) if result.rowcount else None
    if row:
        tx.after_commit.runs.append((row.id, "running"))
    return row


class NoRow(Exception):
    """The message's run has no row, and the message is too old, or says too little, to make it again."""


def _row_of(tx: Tx, ticket: RunHeader, lost: LostRow | None) -> Row | None:
    """The run's row, locked, and made again if it is missing. Raises NoRow."""
    row = runs.find(tx, ticket.run_id, lock=True)
    if row is not None:
        return row
    if lost is None or remaking.may_have_been_pruned(tx, lost):
        raise NoRow
    return remaking.remake(tx, ticket, lost)


def claim(tx: Tx, claimant: ClaimRequest, lost: LostRow | None = None) -> Row | None:
    """The run's row if this delivery may start it. Safe to repeat. Raises NoRow."""
    row = _row_of(tx, claimant.ticket, lost)
    if _is_claimed_by(row, claimant):
        return row  # the first try worked, and its answer was lost
    if row is None or not _awaits(row, claimant.ticket) or not _may_start(tx, row):
        return None
    c = tx.tables.runs.c
    if claimant.task_lock and tx.first(select(c.seq).where(c.task_lock == claimant.task_lock)):
        # The same SingletonTask is running for another job or for a call, so no line of locks joins the two.
        send_again(tx, [row], _SEND_AGAIN_IN, waited=True)
        return None
    runs.update(tx, [row], **_running(tx, claimant), lock_wanted=row.lock_key, lock_held=row.lock_key)
    tx.after_commit.runs.append((row.id, "running"))
    return runs.find(tx, row.id)


def _awaits(row: Row | None, ticket: RunHeader) -> bool:
    """Whether the run is still waiting for this attempt to start."""
    if row is None or row.attempt != ticket.attempt:
        return False
    if ticket.is_sealed and row.plain_attempt == row.attempt:
        return False  # a plain message has taken its place, and any worker may have run that
    return row.state in ("pending", "queued") or (row.state == "sent" and row.started_at is None)


def _may_start(tx: Tx, row: Row) -> bool:
    if row.expires_at and row.expires_at <= tx.now:
        finishing.expire(tx, row.id)
    elif row.cancel_reason:
        endings.end(tx, [row], "cancelled", row.cancel_reason)
    elif row.state == "sent" and row.triggered_by == "schedule" and jobs.find(tx, row.job) is None:
        endings.end(tx, [row], "cancelled", "Its job was deleted.")
    elif not row.lock_key or row.lock_held or not (holder := locks.holder(tx, row.lock_key)):
        return True
    # A run gives its lock up when it is `sent`, and another has taken it since.
    elif row.state == "sent" and row.triggered_by == "schedule" and row.attempt == 1 and _skips(row):
        finishing.end_unstarted(tx, row, "skipped", f"Run {holder} was still unfinished.")
    else:
        send_again(tx, [row], waited=True)
    return False


def _skips(row: Row) -> bool:
    try:
        return decode_call(row.call_json).overlap == "skip"
    except ValueError:
        return False


def send_again(tx: Tx, rows: list[Row], after: timedelta = timedelta(0), **values: Any) -> None:
    """Put runs whose attempt has not started back in the outbox."""
    c = tx.tables.runs.c
    unstarted = {
        "started_at": None,
        "finished_at": None,
        "sender": None,
        "task_lock": None,
        "lock_wanted": c.lock_key,
    }
    runs.update(tx, rows, **unstarted, **values, state="pending", wake_at=tx.now + after)
    tx.after_commit.has_work |= bool(rows)


def _is_claimed_by(row: Row | None, claimant: ClaimRequest) -> bool:
    return row is not None and row.state == "running" and row.claim == claimant.token


def release(tx: Tx, claimant: ClaimRequest, is_used_up: bool = False) -> bool:
    """Undo this delivery's claim, if it has won one, since its body will not start.

    Unless its message is used up, the broker delivers that again. So a plain one must not be repeated.
    """
    row: Row = runs.find(tx, claimant.ticket.run_id, lock=True)
    if not _is_claimed_by(row, claimant):
        return False
    if row.cancel_reason:
        endings.end(tx, [row], "cancelled", row.cancel_reason, started_at=None)
    elif claimant.ticket.is_sealed or is_used_up:
        send_again(tx, [row], claim=None, worker=None, worker_id=None)
    else:
        endings.end(tx, [row], "sent", None, started_at=None, claim=None, worker=None, worker_id=None)
    return True


def give_back(tx: Tx, claimant: ClaimRequest, lost: LostRow | None = None) -> None:
    """Have the run sent again: its message is used up and its body never started."""
    if release(tx, claimant, is_used_up=True):
        return
    with suppress(NoRow):
        row = _row_of(tx, claimant.ticket, lost)
        if row and _awaits(row, claimant.ticket) and not row.cancel_reason:
            send_again(tx, [row], _SEND_AGAIN_IN if row.resends else timedelta(0), resends=row.resends + 1)


def refuse(tx: Tx, claimant: ClaimRequest, outcome: Outcome, started_at: datetime | None = None) -> None:
    """End an attempt that will not start under a claim: its task is unknown, say, or it was revoked."""
    row = runs.find(tx, claimant.ticket.run_id, lock=True)
    if _awaits(row, claimant.ticket) or _is_claimed_by(row, claimant):
        policy = claimant.task_retry_json
        runs.update(tx, [row], worker=claimant.worker, task_retry_json=policy, started_at=started_at)
        finishing.conclude(tx, runs.find(tx, claimant.ticket.run_id), outcome)


def leave_to_own_strategy(tx: Tx, claimant: ClaimRequest) -> None:
    """A task with a strategy of its own neither claims nor reports, so its run must go out plain."""
    if not claimant.ticket.is_sealed:
        refuse(
            tx, claimant, Outcome("sent", reason="Its task has a strategy of its own, which does not report.")
        )
    elif _awaits(row := runs.find(tx, claimant.ticket.run_id, lock=True), claimant.ticket):
        send_again(tx, [row], plain_attempt=claimant.ticket.attempt)


def note_unclaimed_start(tx: Tx, claimant: ClaimRequest, at: datetime) -> None:
    """Record that a plain message was executed while the store was out of reach."""
    reason = "Its worker could not reach the store, and ran it as a worker without Tempus would."
    refuse(tx, claimant, Outcome("sent", reason=reason), started_at=at)


def report_death(tx: Tx, claimant: ClaimRequest, outcome: Outcome) -> None:
    """The process that had this delivery is gone, before or after it claimed."""
    if finishing.finish(tx, claimant.ticket, claimant.token, outcome):
        return
    if outcome.state == "cancelled":
        refuse(tx, claimant, outcome)
    else:
        give_back(tx, claimant)
