"""Finds out whether a transaction was committed, when the answer to its COMMIT was lost."""

from __future__ import annotations

from datetime import timedelta
from uuid import uuid4

from sqlalchemy import select

from celery_tempus.db.transaction import Tx

_KEPT = timedelta(hours=1)


def mark(tx: Tx) -> str:
    """Leave a row that exists only if this transaction commits. Returns its id."""
    mark_id = uuid4().hex
    tx.insert(tx.tables.commits, [{"id": mark_id, "at": tx.now, "was_made": True}])
    return mark_id


def was_made(tx: Tx, mark_id: str) -> bool:
    """Inserting the same key waits for a transaction that is still committing, so the answer is final."""
    table = tx.tables.commits
    tx.insert(table, [{"id": mark_id, "at": tx.now, "was_made": False}], skip_duplicates=True)
    return bool(tx.scalar(select(table.c.was_made).where(table.c.id == mark_id)))


def forget_old(tx: Tx) -> None:
    table = tx.tables.commits
    tx.execute(table.delete().where(table.c.at < tx.now - _KEPT))
