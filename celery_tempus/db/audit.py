"""The audit trail: who did what by hand. An entry is written in the transaction that it tells of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from sqlalchemy import ColumnElement, select

from celery_tempus.db.transaction import AuditEntry, Row, Tx
from celery_tempus.model.text import as_name, storable

_actor: ContextVar[str | None] = ContextVar("celery_tempus.actor", default=None)


@contextmanager
def acting_as(actor: str | None) -> Iterator[None]:
    """Record the changes that are made inside this block under the name of this person or key."""
    token = _actor.set(actor and as_name(actor))
    try:
        yield
    finally:
        _actor.reset(token)


def record(tx: Tx) -> None:
    """Write the transaction's audit entries and job changes to the trail, if `acting_as` names an actor."""
    if actor := _actor.get():
        detailed = {(entry.job, entry.action) for entry in tx.after_commit.audit_entries}
        audit_entries = [
            *tx.after_commit.audit_entries,
            *(
                AuditEntry(change, job)
                for job, change in tx.after_commit.jobs
                if (job, change) not in detailed
            ),
        ]
        rows = [
            {
                **entry._asdict(),
                "detail": entry.detail and storable(entry.detail),
                "at": tx.now,
                "actor": actor,
            }
            for entry in audit_entries
        ]
        tx.insert(tx.tables.actions, rows)


def newest(tx: Tx, condition: ColumnElement[bool], limit: int) -> Sequence[Row]:
    table = tx.tables.actions
    return tx.all(select(table).where(condition).order_by(table.c.seq.desc()).limit(limit))
