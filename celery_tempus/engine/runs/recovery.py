"""Ends the runs that nobody else will: those of dead workers, and those that expired in a queue."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, and_, exists, select

from celery_tempus.db.prebuilt import NOW, moment
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.runs import finishing
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run import WAITING
from celery_tempus.model.states import Transition

BATCH = 100


def _abandoned(tables: Tables) -> ColumnElement[bool]:
    c, workers = tables.runs.c, tables.workers.c
    alive = select(workers.id).where(workers.alive_until > NOW)
    # A claim is itself a sign of life.
    is_lost = c.worker_id.not_in(alive) & (c.started_at < moment("claimed_before"))
    return and_(c.state == "running", ~c.awaits_steps, is_lost)


def _expired(tables: Tables) -> ColumnElement[bool]:
    c = tables.runs.c
    return and_(c.expires_at <= NOW, c.state.in_(WAITING), c.sender.is_(None))


def any_to_end(tables: Tables) -> Any:
    """Select whether `rescue` or `expire` would find a run."""
    return select(exists().where(_abandoned(tables)) | exists().where(_expired(tables)))


def rescue(tx: Tx, lease: timedelta) -> list[str]:
    """End, as `lost`, a batch of attempts whose worker has let its lease lapse."""
    rows = _lock_with_their_jobs(tx, _abandoned(tx.tables), claimed_before=tx.now - lease)
    return _end_as_lost(tx, rows, "stopped answering")


def end_forgotten(tx: Tx, worker_id: str, tokens: Collection[str]) -> None:
    """End, as `lost`, attempts that their live worker knows nothing of."""
    c = tx.tables.runs.c
    rows = _lock_with_their_jobs(
        tx, and_(c.state == "running", c.worker_id == worker_id, c.claim.in_(tokens))
    )
    _end_as_lost(tx, rows, "no longer runs it, and the store has no outcome")


def _end_as_lost(tx: Tx, rows: Sequence[Row], cause: str) -> list[str]:
    for row in rows:
        reason = f"Its worker, {row.worker}, {cause}."
        outcome = Outcome(
            "lost", error=f"WorkerLostError: {reason}", reason=reason, redeliver=row.acks_late, is_unseen=True
        )
        finishing.end_attempt(tx, Transition.FINISH, row, outcome)
    return [row.id for row in rows]


def expire(tx: Tx) -> int:
    rows = _lock_with_their_jobs(tx, _expired(tx.tables))
    for row in rows:
        finishing.expire(tx, row.id)
    return len(rows)


def _lock_with_their_jobs(tx: Tx, condition: ColumnElement[bool], **given: Any) -> Sequence[Row]:
    """Lock and return a batch of runs, without those whose job someone holds."""
    runs = tx.tables.runs
    query = select(runs).where(condition).limit(BATCH).with_for_update(skip_locked=True)
    while True:
        rows = tx.all(query, {"now": tx.now, **given})
        if not (held := jobs.lock_or_pass(tx, (row.job for row in rows))):
            return rows
        query = query.where(runs.c.job.is_(None) | runs.c.job.not_in(held))
