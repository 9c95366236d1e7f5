"""Ends the runs that nobody else will: those of dead workers, and those that expired in a queue."""

from __future__ import annotations

from datetime import timedelta

from sqlalchemy import ColumnElement, and_, exists, select

from celery_tempus.model.outcome import Outcome
from celery_tempus.store import finishing
from celery_tempus.store.tx import Tx

BATCH = 100


def _abandoned(tx: Tx, lease: timedelta) -> ColumnElement[bool]:
    c, workers = tx.tables.runs.c, tx.tables.workers.c
    alive = select(workers.id).where(workers.alive_until > tx.now)
    # A claim is itself a sign of life.
    return and_(c.state == "running", c.worker_id.not_in(alive), c.started_at < tx.now - lease)


def _expired(tx: Tx) -> ColumnElement[bool]:
    c = tx.tables.runs.c
    return and_(c.expires_at <= tx.now, c.state.in_(("pending", "queued")), c.sender.is_(None))


def is_needed(tx: Tx, lease: timedelta) -> bool:
    return bool(tx.scalar(select(exists().where(_abandoned(tx, lease)) | exists().where(_expired(tx)))))


def rescue(tx: Tx, lease: timedelta) -> list[str]:
    """End, as `lost`, a batch of attempts whose worker has let its lease lapse."""
    query = select(tx.tables.runs).where(_abandoned(tx, lease))
    rows = tx.all(query.limit(BATCH).with_for_update(skip_locked=True))
    for row in rows:
        reason = f"Its worker, {row.worker}, stopped answering."
        outcome = Outcome(
            "lost", error=f"WorkerLostError: {reason}", reason=reason, redeliver=row.acks_late, is_unseen=True
        )
        finishing.conclude(tx, row, outcome)
    return [row.id for row in rows]


def expire(tx: Tx) -> int:
    query = select(tx.tables.runs).where(_expired(tx))
    rows = tx.all(query.limit(BATCH).with_for_update(skip_locked=True))
    for row in rows:
        finishing.expire(tx, row.id)
    return len(rows)
