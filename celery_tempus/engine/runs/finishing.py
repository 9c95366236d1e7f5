"""Finishing an attempt: its outcome, the next attempt and the linked runs go in one transaction."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.cluster import notifications
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.runs import endings, runs
from celery_tempus.engine.workflows import linking
from celery_tempus.model import codec
from celery_tempus.model.call import Call, decode_call
from celery_tempus.model.outcome import Outcome, Standing, next_attempt_in
from celery_tempus.model.retry import Retry
from celery_tempus.model.run import CALLS, DEAD, State
from celery_tempus.model.text import stamp, storable
from celery_tempus.model.ticket import RunHeader


def finish(tx: Tx, ticket: RunHeader, token: str, outcome: Outcome) -> bool:
    """Record the outcome of the delivery that won the claim. Safe to repeat. False if it never won."""
    row = runs.find(tx, ticket.run_id, lock=True)
    if row is None:
        return False
    if row.state == "running" and row.claim == token:
        conclude(tx, row, outcome)
        return True
    attempts = tx.tables.attempts
    this_attempt = (attempts.c.run_id == row.id) & (attempts.c.claim == token)
    recorded = tx.first(select(attempts).where(this_attempt))
    if recorded is None or recorded.state != "lost" or outcome.state == "lost":
        return recorded is not None or row.claim == token
    if row.claim == token and _nothing_followed(tx, row, recorded.number, outcome):
        tx.execute(attempts.delete().where(this_attempt))
        if row.job and row.state == "lost":
            endings.count(tx, row.job, "lost", -1)
            job = jobs.find(tx, row.job, lock=True)
            if job and jobs.is_held_by_failures(job) and job.held_reason.endswith(_last_failure(row)):
                jobs.change(tx, job, "resumed", held_reason=None)
        runs.update(
            tx, [row], attempt=recorded.number, started_at=recorded.started_at, worker=recorded.worker
        )
        conclude(tx, runs.find(tx, row.id), outcome)
    else:
        note = f"Its worker was taken for dead, and reported {outcome.state} at {stamp(tx.now)}."
        late = {"reason": note, "error": outcome.error, "traceback": outcome.traceback}
        tx.execute(attempts.update().where(this_attempt).values(late))
    return True


def _nothing_followed(tx: Tx, row: Row, lost_attempt: int, outcome: Outcome) -> bool:
    if row.state != "lost":
        # A message for the next attempt would start it at once, whatever wait the late outcome calls for.
        is_unsent = row.state == "pending" and row.sent_at is None
        is_settled = outcome.state == "succeeded" and outcome.retry_in is None
        return row.attempt == lost_attempt + 1 and (
            is_unsent or (is_settled and row.state in ("pending", "queued"))
        )
    c = tx.tables.runs.c
    # What the body itself submitted is no consequence of its being lost.
    linked = select(c.seq).where(c.parent_id == row.id, c.triggered_by == "link").limit(1)
    return row.attempt == lost_attempt and row.dead_at is not None and tx.first(linked) is None


def expire(tx: Tx, run_id: str) -> None:
    """End a waiting run, locked by this transaction, whose deadline has passed."""
    row: Row = runs.find(tx, run_id)
    if not give_up_retrying(tx, row, "It expired before its next attempt could start."):
        end_unstarted(tx, row, "missed", "It expired before a worker could start it.")


def give_up_retrying(tx: Tx, row: Row, reason: str) -> bool:
    """A waiting run that has run and failed becomes a dead letter. False for any other."""
    attempts = tx.tables.attempts
    last = tx.first(select(attempts).where(attempts.c.run_id == row.id, attempts.c.number == row.attempt - 1))
    if last is None or last.state not in DEAD:
        return False
    runs.update(tx, [row], attempt=last.number, started_at=last.started_at, worker=last.worker, claim=None)
    outcome = Outcome(
        last.state, error=last.error, reason=reason, final=True, is_unseen=True, ended_at=last.finished_at
    )
    conclude(tx, runs.find(tx, row.id), outcome)
    return True


def end_unstarted(tx: Tx, row: Row, state: Literal["missed", "skipped"], reason: str) -> None:
    """Planning has counted it toward `max_runs`."""
    endings.end(tx, [row], state, reason)
    if row.triggered_by == "schedule" and row.attempt == 1:
        jobs.uncount_run(tx, row.job)


def call_of(row: Row) -> Call:
    """An outcome is recorded even where the run's own row cannot be read."""
    try:
        return decode_call(row.call_json)
    except ValueError:
        return Call.model_construct(task=row.task)


def standing_of(row: Row, call: Call | None = None) -> Standing:
    policy = (call or call_of(row)).retry
    if policy is None and row.task_retry_json:
        try:
            policy = Retry.model_validate(codec.decode(row.task_retry_json))
        except ValueError:
            policy = None
    return Standing(
        row.id, row.attempt, policy, row.redeliveries, row.cancel_reason is not None, row.expires_at
    )


def conclude(tx: Tx, row: Row, outcome: Outcome) -> None:
    """End the current attempt of a run that the transaction has locked."""
    call = call_of(row)
    at = max(outcome.ended_at or tx.now, row.started_at or datetime.min.replace(tzinfo=tx.now.tzinfo))
    delay = None
    if outcome.state != "succeeded" or outcome.retry_in is not None:
        delay = next_attempt_in(outcome, standing_of(row, call), tx.now)
    state, reason = outcome.state, outcome.reason
    if delay is not None and row.job and row.triggered_by != "replay" and jobs.find(tx, row.job) is None:
        delay, reason = None, "It is not retried, because its job was deleted."
    if row.cancel_reason and state in (*DEAD, "cancelled"):
        state, reason = "cancelled", row.cancel_reason
    if (delay is not None or state != "succeeded") and (row.started_at or state in DEAD):
        _record_attempt(tx, row, outcome, state, reason, at)
    if delay is not None:
        _retry(tx, row, outcome, at + delay)
        return
    result = {"result_json": outcome.result, "result_is_cut": outcome.result_is_cut}
    endings.end(tx, [row], state, reason, at, error=outcome.error, **result)
    if outcome.is_unseen and state in DEAD and row.triggered_by in CALLS:
        notifications.tell_celery(tx, [row.id])
    linking.follow(tx, row, call, state, outcome)
    if row.job and call.max_failures and state in DEAD:
        _pause_if_failing(tx, row, call.max_failures)


def _record_attempt(
    tx: Tx, row: Row, outcome: Outcome, state: State, reason: str | None, at: datetime
) -> None:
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


def _retry(tx: Tx, row: Row, outcome: Outcome, due_at: datetime) -> None:
    """The run keeps its lock while it waits."""
    runs.update(
        tx,
        [row],
        state="pending",
        attempt=row.attempt + 1,
        redeliveries=row.redeliveries + outcome.redeliver,
        call_json=outcome.retry_call or row.call_json,
        lock_wanted=row.lock_key,
        due_at=due_at,
        wake_at=due_at,
        error=outcome.error,
        reason=f"Attempt {row.attempt} ended {outcome.state}; the next is due at {stamp(due_at)}.",
        resends=0,
        **dict.fromkeys(
            ("sender", "sent_at", "started_at", "finished_at", "dead_at", "worker", "worker_id", "task_lock")
        ),
    )
    tx.after_commit.runs.append((row.id, "retrying"))
    tx.after_commit.has_work |= due_at - tx.now < timedelta(minutes=1)


def _pause_if_failing(tx: Tx, row: Row, max_failures: int) -> None:
    job = jobs.find(tx, row.job, lock=True)
    if job and job.failures_in_row >= max_failures and not job.held_reason:
        reason = f"{job.failures_in_row} runs in a row failed (max_failures); {_last_failure(row)}"
        jobs.hold(tx, job, "failures", reason)


def _last_failure(row: Row) -> str:
    return f"the last was {row.id}."
