"""Ends the runs that nobody else will: those of dead workers, and those that expired in a queue."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, and_, exists, select

from celery_tempus.model.outcome import Outcome
from celery_tempus.store import finishing
from celery_tempus.store.prebuilt import NOW, moment, prebuilt
from celery_tempus.store.tables import Tables
from celery_tempus.store.tx import Row, Tx

BATCH = 100


def _abandoned(tables: Tables) -> ColumnElement[bool]:
    c, workers = tables.runs.c, tables.workers.c
    alive = select(workers.id).where(workers.alive_until > NOW)
    # A claim is itself a sign of life.
    return and_(c.state == "running", c.worker_id.not_in(alive), c.started_at < moment("claimed_before"))


def _expired(tables: Tables) -> ColumnElement[bool]:
    c = tables.runs.c
    return and_(c.expires_at <= NOW, c.state.in_(("pending", "queued")), c.sender.is_(None))


@prebuilt
def _any_to_end(tables: Tables) -> Any:
    return select(exists().where(_abandoned(tables)) | exists().where(_expired(tables)))


def is_needed(tx: Tx, lease: timedelta) -> bool:
    return bool(tx.scalar(_any_to_end(tx.tables), {"now": tx.now, "claimed_before": tx.now - lease}))


def rescue(tx: Tx, lease: timedelta) -> list[str]:
    """End, as `lost`, a batch of attempts whose worker has let its lease lapse."""
    query = select(tx.tables.runs).where(_abandoned(tx.tables)).limit(BATCH).with_for_update(skip_locked=True)
    rows = _with_their_jobs(tx, tx.all(query, {"now": tx.now, "claimed_before": tx.now - lease}))
    for row in rows:
        reason = f"Its worker, {row.worker}, stopped answering."
        outcome = Outcome(
            "lost", error=f"WorkerLostError: {reason}", reason=reason, redeliver=row.acks_late, is_unseen=True
        )
        finishing.conclude(tx, row, outcome)
    return [row.id for row in rows]


def expire(tx: Tx) -> int:
    query = select(tx.tables.runs).where(_expired(tx.tables))
    rows = _with_their_jobs(tx, tx.all(query.limit(BATCH).with_for_update(skip_locked=True), {"now": tx.now}))
    for row in rows:
        finishing.expire(tx, row.id)
    return len(rows)


def _with_their_jobs(tx: Tx, rows: Sequence[Row]) -> list[Row]:
    """Leave out those whose job is locked. A user's own transaction can hold one for long."""
    c = tx.tables.jobs.c
    query = select(c.name).where(c.name.in_({row.job for row in rows if row.job}))
    held = set(tx.column(query)) - set(tx.column(query.with_for_update(skip_locked=True)))
    return [row for row in rows if row.job not in held]
