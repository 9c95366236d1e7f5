"""The claim: at most one delivery of a message may start each attempt."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import bindparam

from celery_tempus.db.prebuilt import NOW, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.limits import admission, claiming
from celery_tempus.engine.runs import finishing, missing_rows, runs, transitions
from celery_tempus.engine.runs.missing_rows import LostRow
from celery_tempus.engine.workflows import starting
from celery_tempus.model.limit_keys import NO_TASK, RunLimit, TaskLimits
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run import WAITING
from celery_tempus.model.run_header import RunHeader
from celery_tempus.model.states import Transition

_SEND_AGAIN_IN = timedelta(seconds=1)


class ClaimRequest(NamedTuple):
    """One delivery of a run's message to one worker."""

    header: RunHeader
    token: str
    worker_id: str
    worker: str
    task_retry_json: str | None = None
    acks_late: bool = False
    time_limit: float | None = None
    task_lock: str | None = None
    task_limits: TaskLimits = NO_TASK
    # As its message says. These only choose which shortcut is tried.
    is_step: bool = False
    names_limits: bool = False


def columns_of(tx: Tx, request: ClaimRequest) -> dict[str, Any]:
    """Return what a claim writes into its run's row."""
    return {
        "claim": request.token,
        "worker_id": request.worker_id,
        "worker": request.worker,
        "task_retry_json": request.task_retry_json,
        "acks_late": request.acks_late,
        "task_lock": request.task_lock,
        "overdue_at": tx.now + timedelta(seconds=request.time_limit) if request.time_limit else None,
        "queue": request.header.queue or None,
        "started_at": tx.now,
    }


@prebuilt
def _claim_if_ready(tables: Tables, returning: bool, is_sealed: bool, is_limited: bool) -> Any:
    c = tables.runs.c
    statement = transitions.claim_statement(tables).where(
        c.id == bindparam("run_id"),
        c.attempt == bindparam("number"),
        c.finished_at.is_(None),  # a `sent` run needs a closer look
        c.workflow_id.is_(None),  # and so does a step
        admission.is_admitted(tables.runs, is_limited),
        c.expires_at.is_(None) | (c.expires_at > NOW),
    )
    if is_sealed:
        statement = statement.where(c.plain_attempt.is_(None) | (c.plain_attempt != c.attempt))
    return statement.returning(tables.runs) if returning else statement


def claim_ready(tx: Tx, request: ClaimRequest, is_limited: bool = False) -> Row | None:
    """Claim a run in one statement, as is usual, and return its row. None leaves the verdict to `claim`.

    With `is_limited` it takes a run that has limits, which the transaction must then count.
    """
    if request.task_lock or (request.task_limits.limits_json and not is_limited):
        return None
    header, returning = request.header, tx.connection.dialect.update_returning
    given = {**columns_of(tx, request), "run_id": header.run_id, "number": header.attempt, "now": tx.now}
    result = tx.execute(_claim_if_ready(tx.tables, returning, header.is_sealed, is_limited), given)
    row = result.first() if returning else runs.find(tx, header.run_id) if result.rowcount else None
    if row:
        tx.after_commit.runs.append((row.id, "running"))
    return row


class NoRow(Exception):
    """The message's run has no row, and the message is too old, or says too little, to make it again."""


class WorkflowGone(NoRow):
    """The message is that of a step, which means nothing without its workflow."""


def _row_of(tx: Tx, header: RunHeader, lost: LostRow | None) -> Row | None:
    """Return the run's row, locked, and made again if it is missing. Raises NoRow."""
    row = runs.find(tx, header.run_id, lock=True)
    if row is not None:
        return row
    if lost and lost.origin.trigger == "step":
        raise WorkflowGone
    if lost is None or missing_rows.may_have_been_pruned(tx, lost):
        raise NoRow
    return missing_rows.remake(tx, header, lost)


def claim(tx: Tx, request: ClaimRequest, lost: LostRow | None = None) -> Row | None:
    """Claim a run, and return its row if this delivery may start it. Safe to repeat. Raises NoRow."""
    row = _row_of(tx, request.header, lost)
    if _is_claimed_by(row, request):
        return row  # the first try worked, and its answer was lost
    if row is None or not _awaits(row, request.header):
        return None
    if (limits := _admit(tx, row, request, lost)) is None:
        return None
    transitions.change(tx, Transition.CLAIM, [row], "running", **columns_of(tx, request))
    claimed = runs.find(tx, row.id)
    if (rates := admission.confirm_claim(tx, row, claimed, limits)) is None:
        return None
    if row.workflow_id:
        starting.note_step_started(tx, row)
    tx.after_commit.runs.append((row.id, "running"))
    claiming.spend(tx, rates)
    return claimed


def _awaits(row: Row | None, header: RunHeader) -> bool:
    """Whether the run is still waiting for this attempt to start."""
    if row is None or row.attempt != header.attempt or row.awaits_steps:
        return False
    if header.is_sealed and row.plain_attempt == row.attempt:
        return False  # a plain message has taken its place, and any worker may have run that
    return row.state in WAITING or (row.state == "sent" and row.started_at is None)


def _admit(tx: Tx, row: Row, request: ClaimRequest, lost: LostRow | None) -> list[RunLimit] | None:
    """Return the run's limits, if it may be claimed. If not, end it or send it back to wait."""
    if row.expires_at and row.expires_at <= tx.now:
        finishing.expire(tx, row.id)
    elif row.cancel_reason:
        transitions.end(tx, Transition.CANCEL, [row], "cancelled", row.cancel_reason)
    elif row.state == "sent" and row.triggered_by == "schedule" and jobs.find(tx, row.job) is None:
        transitions.end(tx, Transition.CANCEL, [row], "cancelled", "Its job was deleted.")
    elif not row.workflow_id or starting.step_may_start(tx, row):
        message = lost.message if lost else None
        return admission.admit_claim(tx, row, request.task_lock, request.task_limits, message)
    return None


def _is_claimed_by(row: Row | None, request: ClaimRequest) -> bool:
    return row is not None and row.state == "running" and row.claim == request.token


def release(tx: Tx, request: ClaimRequest, is_used_up: bool = False) -> bool:
    """Undo this delivery's claim, if it has won one, since its body will not start.

    Unless its message is used up, the broker delivers that again. So a plain one must not be repeated.
    """
    row: Row = runs.find(tx, request.header.run_id, lock=True)
    if not _is_claimed_by(row, request):
        return False
    unclaimed: dict[str, Any] = dict.fromkeys(("claim", "worker", "worker_id"))
    if row.cancel_reason:
        transitions.end(tx, Transition.CANCEL, [row], "cancelled", row.cancel_reason, started_at=None)
    elif request.header.is_sealed or is_used_up:
        transitions.send_again(tx, [row], resends=row.resends + 1, **unclaimed)
    else:
        transitions.end(tx, Transition.GIVE_UP, [row], "sent", None, started_at=None, **unclaimed)
    return True


def give_back(tx: Tx, request: ClaimRequest, lost: LostRow | None = None) -> None:
    """Have the run sent again: its message is used up and its body never started."""
    if release(tx, request, is_used_up=True):
        return
    with suppress(NoRow):
        row = _row_of(tx, request.header, lost)
        if row and _awaits(row, request.header) and not row.cancel_reason:
            after = _SEND_AGAIN_IN if row.resends else timedelta(0)
            transitions.send_again(tx, [row], after, resends=row.resends + 1)


def refuse(tx: Tx, request: ClaimRequest, outcome: Outcome, started_at: datetime | None = None) -> None:
    """End an attempt that will not start under a claim: its task is unknown, say, or it was revoked."""
    row = runs.find(tx, request.header.run_id, lock=True)
    if _awaits(row, request.header) or _is_claimed_by(row, request):
        about = {"worker": request.worker, "task_retry_json": request.task_retry_json}
        finishing.end_attempt(tx, Transition.GIVE_UP, row, outcome, **about, started_at=started_at)


def leave_to_own_strategy(tx: Tx, request: ClaimRequest) -> None:
    """Have a run go out plain and end `sent`: its task has a strategy of its own, which does not report."""
    if not request.header.is_sealed:
        refuse(
            tx, request, Outcome("sent", reason="Its task has a strategy of its own, which does not report.")
        )
    elif (row := runs.find(tx, request.header.run_id, lock=True)) and _awaits(row, request.header):
        if row.always_sealed:
            reason = "Its task has a strategy of its own, which cannot claim a step or a limited run."
            refuse(tx, request, Outcome("failed", error=reason, reason=reason, final=True, is_unseen=True))
        else:
            transitions.send_again(tx, [row], resends=row.resends + 1, plain_attempt=request.header.attempt)


def note_unclaimed_start(tx: Tx, request: ClaimRequest, at: datetime) -> None:
    """Record that a plain message was executed while the store was out of reach."""
    reason = "Its worker could not reach the store, and ran it as a worker without Tempus would."
    refuse(tx, request, Outcome("sent", reason=reason), started_at=at)


def report_death(tx: Tx, request: ClaimRequest, outcome: Outcome) -> None:
    """Record that the process that had this delivery is gone, before or after it claimed."""
    if finishing.finish(tx, request.header, request.token, outcome):
        return
    if outcome.state == "cancelled":
        refuse(tx, request, outcome)
    else:
        give_back(tx, request)
