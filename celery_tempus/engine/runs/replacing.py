"""overlap="replace": the runs in a new instant's way are ended, or asked to stop."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import cancelling, finishing
from celery_tempus.model.run import UNFINISHED


def make_way(tx: Tx, line: Sequence[Row], reason: str) -> None:
    """Runs that someone asked for or that catch up, and that still wait, keep their place."""
    c = tx.tables.runs.c
    query = select(tx.tables.runs).where(c.seq.in_([row.seq for row in line]), c.state.in_(UNFINISHED))
    # Finishing locks the run and then its job, which planning holds: waiting for it would deadlock.
    for row in tx.all(query.order_by(c.seq).with_for_update(skip_locked=True)):
        is_catch_up = row.attempt == 1 and row.created_at - row.planned_at > tx.grace
        if row.state != "running" and (row.triggered_by != "schedule" or is_catch_up):
            continue
        if row.state == "running" or not finishing.give_up_retrying(tx, row, reason):
            cancelling.cancel_row(tx, row, reason)
