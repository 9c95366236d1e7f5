"""Ends the runs that nobody else will: those of dead workers, and those that expired in a queue."""

from __future__ import annotations

from datetime import timedelta

from sqlalchemy import select

from celery_tempus.model.outcome import Outcome
from celery_tempus.store import finishing
from celery_tempus.store.tx import Tx

BATCH = 100


def rescue(tx: Tx, lease: timedelta) -> list[str]:
    """End, as `lost`, a batch of attempts whose worker has let its lease lapse."""
    table, workers = tx.tables.runs, tx.tables.workers.c
    alive = select(workers.id).where(workers.alive_until > tx.now)
    # A claim is itself a sign of life.
    query = select(table).where(
        table.c.state == "running", table.c.worker_id.not_in(alive), table.c.started_at < tx.now - lease
    )
    rows = tx.all(query.limit(BATCH).with_for_update(skip_locked=True))
    for row in rows:
        reason = f"Its worker, {row.worker}, stopped answering."
        outcome = Outcome(
            "lost", error=f"WorkerLostError: {reason}", reason=reason, redeliver=row.acks_late, is_unseen=True
        )
        finishing.conclude(tx, row, outcome)
    return [row.id for row in rows]


def expire(tx: Tx) -> int:
    table = tx.tables.runs
    query = select(table).where(
        table.c.expires_at <= tx.now, table.c.state.in_(("pending", "queued")), table.c.sender.is_(None)
    )
    rows = tx.all(query.limit(BATCH).with_for_update(skip_locked=True))
    for row in rows:
        finishing.expire(tx, row.id)
    return len(rows)
