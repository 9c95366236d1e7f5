"""Cancelling. A run that waits ends at once; one that may be running is only asked to stop."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import select

from celery_tempus.db.transaction import AuditEntry, Row, Tx, chunks
from celery_tempus.engine.runs import endings, runs
from celery_tempus.model.run import Answer
from celery_tempus.model.text import is_name, storable


def cancel(tx: Tx, run_id: str, reason: str) -> Answer:
    row = runs.find(tx, run_id, lock=True)
    if row is None:
        return Answer(False, f"There is no run {run_id[:220]!r}.")
    answer = cancel_row(tx, row, reason)
    if answer:
        tx.after_commit.audit_entries.append(AuditEntry("cancelled", row.job, row.id))
    return answer


def cancel_row(tx: Tx, row: Row, reason: str) -> Answer:
    if row.state in ("pending", "queued"):
        endings.end(tx, [row], "cancelled", reason)
        return Answer(True, f"Run {row.id} is cancelled.")
    if row.state != "running" and (row.state != "sent" or row.started_at):
        return Answer(False, f"Run {row.id} has already ended: it is {row.state}.")
    if row.cancel_reason:
        return Answer(False, f"Run {row.id} has already been asked to stop.")
    runs.update(tx, [row], cancel_reason=storable(reason))
    if row.state == "running":
        return Answer(True, f"Run {row.id} is running and has been asked to stop.")
    return Answer(
        True, f"Run {row.id} was already sent. A Tempus worker will not start it; any other may have."
    )


def cancel_waiting(tx: Tx, job: str, reason: str) -> None:
    """Their instants are freed, for a job that is made again under this name."""
    table = tx.tables.runs
    waiting = select(table).where(table.c.job == job, table.c.state.in_(("pending", "queued")))
    endings.end(tx, tx.all(waiting.with_for_update()), "cancelled", reason, instant=None)


def cancel_unstarted(tx: Tx, run_ids: Collection[str], reason: str) -> None:
    table = tx.tables.runs
    for chunk in chunks(filter(is_name, run_ids)):
        waiting = select(table).where(table.c.id.in_(chunk), table.c.state.in_(("pending", "queued")))
        endings.end(tx, tx.all(waiting.with_for_update()), "cancelled", reason)
