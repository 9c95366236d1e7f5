"""The audit trail: who did what by hand. An entry is written in the transaction that it tells of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, select

from celery_tempus.db.transaction import AuditEntry, Row, Tx
from celery_tempus.model.access import project_of
from celery_tempus.model.text import as_name, storable

_ON_RUNS = ("cancelled", "replayed", "discarded", "imported")


@dataclass(slots=True)
class _Request:
    """One thing that a person or key has asked for. It may take many transactions."""

    actor: str
    began_at: datetime | None = None


_request: ContextVar[_Request | None] = ContextVar("celery_tempus.request", default=None)


@contextmanager
def acting_as(actor: str | None) -> Iterator[None]:
    """Record the changes that are made inside this block under the name of this person or key.

    What the block does to many runs is one entry. A block inside another of the same actor is a part of it.
    """
    request, outer = _Request(as_name(actor)) if actor else None, _request.get()
    token = _request.set(outer if request and outer and outer.actor == request.actor else request)
    try:
        yield
    finally:
        _request.reset(token)


def actor() -> str | None:
    """Return the name under which changes are being recorded, if they are."""
    request = _request.get()
    return request.actor if request else None


def record(tx: Tx) -> None:
    """Write the transaction's audit entries and job changes to the trail, if `acting_as` names an actor."""
    if request := _request.get():
        given = tx.after_commit.audit_entries
        detailed = {(entry.job, entry.action) for entry in given}
        entries = [
            *(entry for entry in given if entry.action not in _ON_RUNS),
            *(
                AuditEntry(change, job)
                for job, change in tx.after_commit.jobs
                if (job, change) not in detailed
            ),
        ]
        tx.insert(tx.tables.actions, [_as_row(entry, request.actor, tx.now) for entry in entries])
        for action in _ON_RUNS:
            if on_runs := [entry for entry in given if entry.action == action]:
                _record_as_one(tx, request, on_runs)


def _as_row(entry: AuditEntry, actor: str, at: datetime) -> dict[str, Any]:
    return {**entry._asdict(), "detail": entry.detail and storable(entry.detail), "at": at, "actor": actor}


def _record_as_one(tx: Tx, request: _Request, entries: Sequence[AuditEntry]) -> None:
    """Count these runs in the request's one entry, which its first transaction makes."""
    table, first = tx.tables.actions, entries[0]
    c, jobs = table.c, {entry.job for entry in entries}
    is_own = (c.at == request.began_at) & (c.actor == request.actor) & (c.action == first.action)
    if request.began_at and (row := tx.first(select(table).where(is_own))):
        more = {"job": _in_common({*jobs, row.job}), "run_id": None, "runs": row.runs + len(entries)}
        tx.execute(table.update().where(c.seq == row.seq).values(more))
        return
    request.began_at = request.began_at or tx.now
    whole = first._replace(job=_in_common(jobs), run_id=first.run_id if len(entries) == 1 else None)
    tx.insert(table, [{**_as_row(whole, request.actor, request.began_at), "runs": len(entries)}])


def _in_common(jobs: set[str | None]) -> str | None:
    """Return the one job, or else the one project with its slash, or else None."""
    shared = jobs if len(jobs) == 1 else {(name := project_of(job)) and f"{name}/" for job in jobs}
    return next(iter(shared)) if len(shared) == 1 else None


def newest(tx: Tx, condition: ColumnElement[bool], limit: int) -> Sequence[Row]:
    table = tx.tables.actions
    return tx.all(select(table).where(condition).order_by(table.c.seq.desc()).limit(limit))
