"""Cancelling. A run that waits ends at once; one that may be running is only asked to stop."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import select

from celery_tempus.db.transaction import AuditEntry, Row, Tx, chunks
from celery_tempus.engine.cluster import workers
from celery_tempus.engine.runs import runs, transitions
from celery_tempus.engine.workflows import noting
from celery_tempus.model.run import WAITING, Answer
from celery_tempus.model.states import Transition
from celery_tempus.model.text import is_name, storable


def cancel(tx: Tx, run_id: str, reason: str) -> Answer:
    row = runs.find(tx, run_id, lock=True)
    if row is None:
        return Answer(False, f"There is no run {run_id[:220]!r}.")
    answer = cancel_row(tx, row, reason)
    if answer:
        tx.after_commit.audit_entries.append(AuditEntry("cancelled", row.job, row.id))
    return answer


def cancel_many(tx: Tx, run_ids: Collection[str], states: Collection[str], reason: str) -> dict[str, str]:
    """Cancel those of these runs that are still in one of `states`. Returns what became of each of them."""
    rows = [row for row in runs.by_id(tx, run_ids, lock=True).values() if row.state in states]
    waiting = [row for row in rows if row.state in WAITING]
    transitions.end(tx, Transition.CANCEL, waiting, "cancelled", reason)
    done = {row.id: "cancelled" for row in waiting}
    done |= {row.id: "asked to stop" for row in rows if row.id not in done and cancel_row(tx, row, reason)}
    tx.after_commit.audit_entries += [
        AuditEntry("cancelled", row.job, row.id) for row in rows if row.id in done
    ]
    return done


def cancel_row(tx: Tx, row: Row, reason: str) -> Answer:
    if row.state in WAITING:
        transitions.end(tx, Transition.CANCEL, [row], "cancelled", reason)
        return Answer(True, f"Run {row.id} is cancelled.")
    if row.state != "running" and (row.state != "sent" or row.started_at):
        return Answer(False, f"Run {row.id} has already ended: it is {row.state}.")
    if row.cancel_reason:
        return Answer(False, f"Run {row.id} has already been asked to stop.")
    runs.update(tx, [row], cancel_reason=storable(reason))
    if row.has_steps:
        noting.stop(tx, row.id, "Its workflow was cancelled.")
        return Answer(
            True, f"The waiting steps of run {row.id} are cancelled, and the running ones asked to stop."
        )
    if row.state == "running":
        return Answer(True, f"Run {row.id} is running and has been asked to stop.")
    return Answer(
        True, f"Run {row.id} was already sent. A Tempus worker will not start it; any other may have."
    )


def _lock_waiting(tx: Tx, condition: Any) -> list[Row]:
    table = tx.tables.runs
    return list(tx.all(select(table).where(condition, table.c.state.in_(WAITING)).with_for_update()))


def cancel_waiting(tx: Tx, job: str, reason: str) -> None:
    """Cancel a job's waiting runs, and free their instants for a job that is made again under its name."""
    rows = _lock_waiting(tx, tx.tables.runs.c.job == job)
    transitions.end(tx, Transition.CANCEL, rows, "cancelled", reason, instant=None)


def cancel_unstarted(tx: Tx, run_ids: Collection[str], reason: str) -> None:
    c = tx.tables.runs.c
    for chunk in chunks(filter(is_name, run_ids)):
        rows = _lock_waiting(tx, c.id.in_(chunk))
        transitions.end(tx, Transition.CANCEL, rows, "cancelled", reason)
        # A running workflow has no message or body that a revoke could stop.
        for run_id in tx.column(select(c.id).where(c.id.in_(chunk), c.has_steps, c.finished_at.is_(None))):
            cancel_row(tx, runs.find(tx, run_id, lock=True), reason)


def queued_in(tx: Tx, queue: str) -> dict[str, int]:
    """Return the id and the attempt of each run whose message a purge of this queue would remove."""
    c = tx.tables.runs.c
    query = select(c.id, c.attempt).where(c.state == "queued", c.queue == queue).order_by(c.seq)
    return dict(tx.all(query))


def held_by_workers(tx: Tx) -> set[str]:
    """Return the runs whose messages a purge cannot reach. A worker that stops puts its own back."""
    return {run_id for worker in workers.live(tx) if not worker.is_stopping for run_id in worker.report.held}


def cancel_purged(tx: Tx, attempts: Mapping[str, int]) -> int:
    """Cancel these attempts after a purge, also those that beat is already about to send again."""
    waiting = _lock_waiting(tx, tx.tables.runs.c.id.in_(attempts))
    rows = [row for row in waiting if row.attempt == attempts[row.id]]
    transitions.end(tx, Transition.CANCEL, rows, "cancelled", "Its queue was purged.")
    return len(rows)
