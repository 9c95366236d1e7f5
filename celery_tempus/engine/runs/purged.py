"""The runs whose messages a purge of their queue removes."""

from __future__ import annotations

from collections.abc import Mapping

from sqlalchemy import select

from celery_tempus.db.transaction import Tx
from celery_tempus.engine.cluster import workers
from celery_tempus.engine.runs import endings


def queued_in(tx: Tx, queue: str) -> dict[str, int]:
    """Each run's id with its attempt."""
    c = tx.tables.runs.c
    rows = tx.all(select(c.id, c.attempt).where(c.state == "queued", c.queue == queue).order_by(c.seq))
    return {row.id: row.attempt for row in rows}


def held_by_workers(tx: Tx) -> set[str]:
    """Their messages have left the queue. A worker that stops puts its own back."""
    return {run_id for worker in workers.live(tx) if not worker.is_stopping for run_id in worker.report.held}


def cancel(tx: Tx, attempts: Mapping[str, int]) -> int:
    """Also those that beat, having found their queue empty, is already about to send again."""
    table = tx.tables.runs
    waiting = select(table).where(table.c.id.in_(attempts), table.c.state.in_(("pending", "queued")))
    rows = [row for row in tx.all(waiting.with_for_update()) if row.attempt == attempts[row.id]]
    endings.end(tx, rows, "cancelled", "Its queue was purged.")
    return len(rows)
