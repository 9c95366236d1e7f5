"""Finishing an attempt: its outcome, the next attempt and the linked runs go in one transaction."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta
from types import SimpleNamespace
from typing import Any, Literal

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import changes, jobs
from celery_tempus.engine.runs import runs, transitions
from celery_tempus.engine.workflows import canvases, replacing
from celery_tempus.model import codec
from celery_tempus.model.call import call_of
from celery_tempus.model.outcome import Outcome, next_attempt_in
from celery_tempus.model.run import DEAD, WAITING
from celery_tempus.model.run_header import RunHeader
from celery_tempus.model.states import Transition
from celery_tempus.model.text import stamp, storable

_NOT_PASSED = "A later step needs its result, which cannot be stored: it is not JSON, or is over 1 MiB."


def finish(tx: Tx, header: RunHeader, token: str, outcome: Outcome) -> bool:
    """Record the outcome of the delivery that won the claim. Safe to repeat. False if it never won."""
    row = runs.find(tx, header.run_id, lock=True)
    if row is None:
        return False
    if row.state == "running" and row.claim == token:
        end_attempt(tx, Transition.FINISH, row, outcome)
        return True
    attempts = tx.tables.attempts
    this_attempt = (attempts.c.run_id == row.id) & (attempts.c.claim == token)
    recorded = tx.first(select(attempts).where(this_attempt))
    if recorded is None or recorded.state != "lost" or outcome.state == "lost":
        return recorded is not None or row.claim == token
    if row.claim == token and _nothing_followed(tx, row, recorded.number, outcome):
        tx.execute(attempts.delete().where(this_attempt))
        if row.job and row.state == "lost":
            transitions.count(tx, [row.job], "lost", -1)
            job = jobs.find(tx, row.job, lock=True)
            if job and jobs.is_held_by_failures(job) and job.held_by_run == row.id:
                changes.change(tx, job, "resumed", held_reason=None)
        end_attempt(tx, Transition.REPORT_LATE, row, outcome, **_back_to(recorded))
    else:
        note = f"Its worker was taken for dead, and reported {outcome.state} at {stamp(tx.now)}."
        late = {"reason": note, "error": outcome.error, "traceback": outcome.traceback}
        tx.execute(attempts.update().where(this_attempt).values(late))
        if row.workflow_id and row.state == "lost" and row.attempt == recorded.number:
            _keep_for_resume(tx, row, outcome)
    return True


def _keep_for_resume(tx: Tx, step: Row, outcome: Outcome) -> None:
    """Store the result of a lost step that did succeed. Its join has counted it, but a resume can use it."""
    is_success = outcome.state == "succeeded" and outcome.retry_in is None
    is_usable = not (outcome.result_is_cut and step.result_use == "passed")
    if is_success and is_usable and canvases.fits(tx, len(outcome.result or "")):
        runs.update(tx, [step], result_json=outcome.result or "null", result_is_cut=outcome.result_is_cut)


def _back_to(attempt: Row) -> dict[str, Any]:
    return {"attempt": attempt.number, "started_at": attempt.started_at, "worker": attempt.worker}


def _nothing_followed(tx: Tx, row: Row, lost_attempt: int, outcome: Outcome) -> bool:
    """Whether a late outcome can still take the place of `lost`."""
    if outcome.replacement:
        return False
    if row.state != "lost":
        # A message for the next attempt would start it at once, whatever wait the late outcome calls for.
        is_unsent = row.state == "pending" and row.sent_at is None
        is_final_success = outcome.state == "succeeded" and outcome.retry_in is None
        return row.attempt == lost_attempt + 1 and (is_unsent or (is_final_success and row.state in WAITING))
    c = tx.tables.runs.c
    # What the body itself submitted is no consequence of its being lost.
    linked = select(c.seq).where(c.parent_id == row.id, c.triggered_by == "link").limit(1)
    return row.attempt == lost_attempt and row.dead_at is not None and tx.first(linked) is None


def expire(tx: Tx, run_id: str) -> None:
    """End a waiting run, locked by this transaction, whose deadline has passed."""
    row: Row = runs.find(tx, run_id)
    if not give_up_retrying(tx, row, "It expired before its next attempt could start."):
        skip(tx, row, "missed", "It expired before a worker could start it.")


def give_up_retrying(tx: Tx, row: Row, reason: str) -> bool:
    """Make a run that waits for a retry a dead letter. Returns False for any other run."""
    attempts = tx.tables.attempts
    last = tx.first(select(attempts).where(attempts.c.run_id == row.id, attempts.c.number == row.attempt - 1))
    if last is None or last.state not in DEAD:
        return False
    outcome = Outcome(
        last.state,
        error=last.error,
        traceback=last.traceback,
        reason=reason,
        final=True,
        is_unseen=True,
        ended_at=last.finished_at,
    )
    end_attempt(tx, Transition.GIVE_UP, row, outcome, **_back_to(last), claim=None)
    return True


def skip(tx: Tx, row: Row, state: Literal["missed", "skipped"], reason: str) -> None:
    """End a run that never started, and give its job the `max_runs` count back."""
    transitions.end(tx, Transition.SKIP, [row], state, reason)
    if row.triggered_by == "schedule" and row.attempt == 1:
        changes.uncount_run(tx, row.job)


def end_attempt(tx: Tx, transition: Transition, row: Row, outcome: Outcome, **columns: Any) -> None:
    """Record how a locked run's attempt ended, then retry the run or end it by `transition`.

    `columns` correct what the row says about that attempt.
    """
    row = SimpleNamespace(**{**row._mapping, **columns})
    if outcome.replacement:
        if (refusal := replacing.replace_run(tx, row, outcome)) is None:
            return
        outcome = refusal
    if outcome.result and not canvases.fits(tx, len(outcome.result)):
        outcome = replace(outcome, result=codec.describe_size(len(outcome.result)), result_is_cut=True)
    if row.result_use == "passed" and outcome.state == "succeeded" and outcome.result_is_cut:
        outcome = replace(outcome, state="failed", error=_NOT_PASSED, reason=_NOT_PASSED, final=True)
    at = outcome.ended_at or tx.now
    at = max(at, row.started_at or at)
    delay = next_attempt_in(outcome, row, tx.now)
    state, reason = outcome.state, outcome.reason
    if delay is not None and _has_lost_its_job(tx, row):
        delay, reason = None, "It is not retried, because its job was deleted."
    if row.cancel_reason and state in (*DEAD, "cancelled"):
        state, reason = "cancelled", row.cancel_reason
    if (delay is not None or state != "succeeded") and (row.started_at or state in DEAD):
        attempt = {
            "run_id": row.id,
            "number": row.attempt,
            "claim": row.claim if row.started_at else None,
            "state": state,
            "worker": row.worker,
            "started_at": row.started_at,
            "finished_at": at,
            "error": outcome.error,
            "traceback": outcome.traceback,
            "reason": reason and storable(reason),
        }
        tx.insert(tx.tables.attempts, [attempt], skip_duplicates=True)
    if delay is not None:
        _retry(tx, row, outcome, at + delay, columns)
        return
    transitions.end(tx, transition, [row], state, reason, at, outcome, **columns)
    if row.job and state in DEAD and (max_failures := call_of(row).max_failures):
        changes.pause_if_failing(tx, row.job, max_failures, row.id)


def _has_lost_its_job(tx: Tx, row: Row) -> bool:
    """Whether the job of a run, or of a step's workflow, was deleted. A replay does without its job."""
    job = row.job or row.workflow_job
    if not job or jobs.find(tx, job):
        return False
    c = tx.tables.runs.c
    return bool(tx.scalar(select(c.triggered_by).where(c.id == (row.workflow_id or row.id))) != "replay")


def _retry(tx: Tx, row: Row, outcome: Outcome, due_at: datetime, columns: dict[str, Any]) -> None:
    """Make the run wait for its next attempt. It keeps its lock meanwhile."""
    values = columns | dict.fromkeys(("sent_at", "worker", "worker_id"))
    values.update(
        attempt=row.attempt + 1,
        redeliveries=row.redeliveries + outcome.redeliver,
        call_json=outcome.retry_call or row.call_json,
        due_at=due_at,
        wake_at=due_at,
        error=outcome.error,
        reason=f"Attempt {row.attempt} ended {outcome.state}; the next is due at {stamp(due_at)}.",
        resends=0,
    )
    transitions.change(tx, Transition.RETRY, [row], "pending", **values)
    tx.after_commit.runs.append((row.id, "retrying"))
    tx.after_commit.has_work |= due_at - tx.now < timedelta(minutes=1)
