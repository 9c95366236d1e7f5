"""The claim: at most one delivery of a message may start each attempt."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import bindparam, select

from celery_tempus.model.call import decode_call
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.ticket import Ticket
from celery_tempus.store import endings, finishing, jobs, locks, runs
from celery_tempus.store.prebuilt import NOW, prebuilt
from celery_tempus.store.tables import Tables
from celery_tempus.store.tx import Row, Tx

_SEND_AGAIN_IN = timedelta(seconds=1)


@dataclass(frozen=True, slots=True)
class Claimant:
    """One delivery of a run's message to one worker."""

    ticket: Ticket
    token: str
    worker_id: str
    worker: str
    task_retry_json: str | None = None
    acks_late: bool = False
    time_limit: float | None = None
    task_lock: str | None = None


def _running(tx: Tx, claimant: Claimant) -> dict[str, Any]:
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
    }


@prebuilt
def _claim_if_ready(tables: Tables, returning: bool) -> Any:
    c = tables.runs.c
    statement = tables.runs.update().where(
        c.id == bindparam("run_id"),
        c.attempt == bindparam("number"),
        (c.state + "" == "pending") | (c.state + "" == "queued"),  # so that only the id's index can serve
        c.lock_key.is_(None) | c.lock_held.is_not(None),
        c.expires_at.is_(None) | (c.expires_at > NOW),
    )
    return statement.returning(tables.runs) if returning else statement


def claim_ready(tx: Tx, claimant: Claimant) -> Row | None:
    """The usual case, in one statement. None leaves the verdict to `claim`."""
    if claimant.task_lock:
        return None
    ticket, returning = claimant.ticket, tx.connection.dialect.update_returning
    given = {**_running(tx, claimant), "run_id": ticket.run_id, "number": ticket.attempt, "now": tx.now}
    result = tx.execute(_claim_if_ready(tx.tables, returning), given)
    row = result.first() if returning else runs.find(tx, ticket.run_id) if result.rowcount else None
    if row:
        tx.news.runs.append((row.id, "running"))
    return row


def claim(tx: Tx, claimant: Claimant) -> Row | None:
    row = runs.find(tx, claimant.ticket.run_id, lock=True)
    if row and row.state == "running" and row.claim == claimant.token:
        return row  # the first try worked, and its answer was lost
    if row is None or not _awaits(row, claimant.ticket) or not _may_start(tx, row):
        return None
    c = tx.tables.runs.c
    if claimant.task_lock and tx.first(select(c.seq).where(c.task_lock == claimant.task_lock)):
        # The same SingletonTask is running for another job or for a call, so no line of locks joins the two.
        send_again(tx, [row], _SEND_AGAIN_IN, waited=True)
        return None
    runs.update(tx, [row], **_running(tx, claimant), lock_wanted=row.lock_key, lock_held=row.lock_key)
    tx.news.runs.append((row.id, "running"))
    return runs.find(tx, row.id)


def _awaits(row: Row | None, ticket: Ticket) -> bool:
    """Whether the run is still waiting for this attempt to start."""
    if row is None or row.attempt != ticket.attempt:
        return False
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
    tx.news.has_work |= bool(rows)


def give_back(tx: Tx, claimant: Claimant) -> None:
    """The delivery is used up and its body never started."""
    row = runs.find(tx, claimant.ticket.run_id, lock=True)
    if row and row.state == "running" and row.claim == claimant.token and row.cancel_reason:
        endings.end(tx, [row], "cancelled", row.cancel_reason, started_at=None)
    elif row and row.state == "running" and row.claim == claimant.token:
        send_again(tx, [row], claim=None, worker=None, worker_id=None)
    elif row and _awaits(row, claimant.ticket) and not row.cancel_reason:
        send_again(tx, [row], _SEND_AGAIN_IN if row.resends else timedelta(0), resends=row.resends + 1)


def refuse(tx: Tx, claimant: Claimant, outcome: Outcome) -> None:
    """The worker cannot or may not start the run: its task is unknown, say, or Celery has revoked it."""
    row = runs.find(tx, claimant.ticket.run_id, lock=True)
    if _awaits(row, claimant.ticket):
        runs.update(tx, [row], worker=claimant.worker)
        finishing.conclude(tx, runs.find(tx, claimant.ticket.run_id), outcome)


def report_death(tx: Tx, claimant: Claimant, outcome: Outcome) -> None:
    """The process that had this delivery is gone, before or after it claimed."""
    if finishing.finish(tx, claimant.ticket, claimant.token, outcome):
        return
    if outcome.state == "cancelled":
        refuse(tx, claimant, outcome)
    else:
        give_back(tx, claimant)
