"""Lists, counts, groups and chooses dead letters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import case, func, select

from celery_tempus.db.dialects import PostgreSQL
from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.project_filter import Within
from celery_tempus.db.text_search import has_text
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import runs
from celery_tempus.model.text import MAX_NAME
from celery_tempus.queries import run_search


class Group(NamedTuple):
    """What the dead letters of one group have in common."""

    name: str  # of the job or, for calls, the task
    error_type: str
    place: str


@dataclass(frozen=True, slots=True)
class Filter:
    within: Within = None
    job: str | None = None
    group: Group | None = None
    search: str | None = None  # a part of the error or its place
    # Where a search may read messages. Elsewhere its hits would give away what they quote.
    messages_within: Within = None


def _group(tx: Tx) -> tuple[Any, Any, Any]:
    """Return the fields of `Group` as SQL. A row of 0.1.0 has no place, and its type is in its error."""
    c = tx.tables.runs.c
    error = func.coalesce(c.error, "", type_=c.error.type)
    colon = (func.strpos if isinstance(tx.dialect, PostgreSQL) else func.instr)(error + ":", ":")
    old_type = func.substr(func.substr(error, 1, colon - 1), 1, MAX_NAME)
    return (
        func.coalesce(c.job, c.task).label("name"),
        func.coalesce(c.error_type, old_type).label("error_type"),
        func.coalesce(c.error_place, "").label("place"),
    )


def _conditions(tx: Tx, wanted: Filter) -> list[Any]:
    c = tx.tables.runs.c
    _, error_type, place = group = _group(tx)
    conditions = [
        c.dead_at.is_not(None) if wanted.job is None else runs.dead_letter_of(tx, wanted.job),
        run_search.in_projects(tx, wanted.within),
    ]
    if wanted.group:
        conditions += [column == value for column, value in zip(group, wanted.group, strict=True)]
    if wanted.search:
        error = case((run_search.in_projects(tx, wanted.messages_within), c.error), else_=error_type)
        conditions.append(has_text(error, wanted.search) | has_text(place, wanted.search))
    return conditions


def group_of(tx: Tx, run_id: str) -> Group:
    return Group(*tx.all(select(*_group(tx)).where(tx.tables.runs.c.id == run_id))[0])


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


def choose(tx: Tx, wanted: Filter, counted: Sequence[int] | None = None) -> dict[int, str]:
    """Return the matching dead letters, as `run_search.choose` does."""
    return run_search.choose(tx, _conditions(tx, wanted), counted)


def groups(tx: Tx, wanted: Filter, limit: int) -> Sequence[Row]:
    """Count dead letters by `Group`. The oldest group is first, so that a new failure moves no row."""
    c = tx.tables.runs.c
    letters = select(*_group(tx), c.job, c.seq, c.dead_at).where(*_conditions(tx, wanted)).subquery().c
    key = (letters.name, letters.error_type, letters.place)
    first_at, first = func.min(letters.dead_at).label("first_at"), func.min(letters.seq).label("first")
    about = (
        func.max(letters.job).label("job"),
        func.count().label("number"),
        func.max(letters.dead_at).label("last_at"),
    )
    found = (
        select(*key, *about, first_at, first).group_by(*key).order_by(first_at, first).limit(limit).subquery()
    )
    with_example = select(found, c.id.label("example"), c.error).where(c.seq == found.c.first)
    return tx.all(with_example.order_by(found.c.first_at, found.c.first))
