"""Lists, counts and groups dead letters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select

from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.project_filter import Within
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import runs
from celery_tempus.queries import run_search

_COMPARED_LENGTH = 200  # of an error; MySQL groups by no more than a long text's start anyway


@dataclass(frozen=True, slots=True)
class Filter:
    within: Within = None
    job: str | None = None
    error: str | None = None


def _error(tx: Tx) -> Any:
    return func.substr(func.coalesce(tx.tables.runs.c.error, ""), 1, _COMPARED_LENGTH)


def _conditions(tx: Tx, wanted: Filter) -> list[Any]:
    c = tx.tables.runs.c
    return [
        c.dead_at.is_not(None) if wanted.job is None else runs.dead_letter_of(tx, wanted.job),
        run_search.in_projects(tx, wanted.within),
        *([] if wanted.error is None else [_error(tx) == wanted.error[:_COMPARED_LENGTH]]),
    ]


def count(tx: Tx, wanted: Filter) -> int:
    return int(tx.scalar(select(func.count()).where(*_conditions(tx, wanted))))


def page(tx: Tx, wanted: Filter, before: int | None, limit: int) -> list[Row]:
    """Return the newest dead letters whose `seq` is below `before`."""
    table = tx.tables.runs
    # Or a planner may walk the whole history by its primary key.
    query = (
        select(table.c.seq)
        .where(*_conditions(tx, wanted))
        .order_by(unindexed(table.c.seq).desc())
        .limit(limit)
    )
    numbers = tx.column(query if before is None else query.where(unindexed(table.c.seq) < before))
    return list(tx.all(select(table).where(table.c.seq.in_(numbers)).order_by(table.c.seq.desc())))


def ids(tx: Tx, wanted: Filter) -> list[str]:
    """Return the ids of all matching dead letters, oldest first."""
    c = tx.tables.runs.c
    return tx.column(select(c.id).where(*_conditions(tx, wanted)).order_by(unindexed(c.seq)))


def groups(tx: Tx, wanted: Filter, limit: int) -> Sequence[Row]:
    """Group dead letters by job and error, the group with the latest failure first."""
    c = tx.tables.runs.c
    name = func.coalesce(c.job, c.task).label("name")
    letters = (
        select(name, c.job, _error(tx).label("error"), c.id, c.dead_at)
        .where(*_conditions(tx, wanted))
        .subquery()
        .c
    )
    newest = func.max(letters.dead_at).label("last_at")
    about = (
        func.count().label("number"),
        func.min(letters.dead_at).label("first_at"),
        newest,
        func.max(letters.id).label("example"),
    )
    key = (letters.name, letters.job, letters.error)
    return tx.all(select(*key, *about).group_by(*key).order_by(newest.desc()).limit(limit))
