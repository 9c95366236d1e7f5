"""Finding runs for a person, newest first, at a cost that does not grow with the history."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select

from celery_tempus.store.scopes import Within, confined, starts_with
from celery_tempus.store.tx import Row, Tx, chunks

# No index serves a queue or a project, since each would slow every run. A page looks at this many instead.
WINDOW = 100_000


@dataclass(frozen=True, slots=True)
class Filter:
    within: Within = None
    job: str | None = None
    states: Collection[str] = ()
    queue: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def page(tx: Tx, wanted: Filter, before: int | None, limit: int) -> tuple[Sequence[Row], int | None]:
    """The rows, and the `before` of the next page if there may be one."""
    runs = tx.tables.runs
    c = runs.c
    low, high = bounds(tx)
    floor = first_made_from(tx, wanted.since, low, high) if wanted.since else low
    ceiling = first_made_from(tx, wanted.until, low, high) if wanted.until else high
    ceiling = min(ceiling, before or ceiling)
    is_unindexed = wanted.job is None and (wanted.queue is not None or wanted.within is not None)
    reach = max(floor, ceiling - WINDOW) if is_unindexed else floor
    query = (
        select(runs).where(confined(c.job, wanted.within), c.seq >= reach, c.seq < ceiling).limit(limit + 1)
    )
    if wanted.queue is not None:
        query = query.where(c.queue == wanted.queue)
    # As a range, a value keeps PostgreSQL from walking the primary key instead of that column's index.
    if wanted.job is not None:
        query = query.where(c.job.between(wanted.job, wanted.job)).order_by(c.job.desc(), c.seq.desc())
        queries = [query.where(c.state.in_(wanted.states)) if wanted.states else query]
    else:
        queries = [
            query.where(c.state.between(state, state)).order_by(c.state.desc(), c.seq.desc())
            for state in set(wanted.states)
        ] or [query.order_by(c.seq.desc())]
    rows = sorted((row for each in queries for row in tx.all(each)), key=lambda row: -row.seq)
    if len(rows) > limit:
        return rows[:limit], rows[limit - 1].seq
    return rows, reach if reach > floor else None


def bounds(tx: Tx) -> tuple[int, int]:
    """The lowest number of a run, and the one after the highest."""
    seq = tx.tables.runs.c.seq
    row: Row = tx.first(
        select(select(func.min(seq)).scalar_subquery(), select(func.max(seq)).scalar_subquery())
    )
    return row[0] or 0, (row[1] or 0) + 1


def first_made_from(tx: Tx, moment: datetime, low: int, high: int) -> int:
    """Runs are numbered as they are made, so a time is found by halving."""
    c = tx.tables.runs.c
    while low < high:
        middle = (low + high) // 2
        made_at = tx.scalar(select(c.created_at).where(c.seq >= middle).order_by(c.seq).limit(1))
        low, high = (middle + 1, high) if made_at and made_at < moment else (low, middle)
    return low


def ids_starting_with(tx: Tx, within: Within, prefix: str, limit: int) -> list[str]:
    c = tx.tables.runs.c
    return tx.column(
        select(c.id).where(starts_with(c.id, prefix), confined(c.job, within)).order_by(c.id).limit(limit)
    )


def children(tx: Tx, within: Within, run_id: str, limit: int) -> list[Row]:
    runs = tx.tables.runs
    query = select(runs).where(runs.c.parent_id == run_id, confined(runs.c.job, within)).limit(limit)
    return sorted(tx.all(query), key=lambda row: row.seq)


def with_ids(tx: Tx, within: Within, ids: Collection[str]) -> list[Row]:
    runs = tx.tables.runs
    query = select(runs).where(confined(runs.c.job, within))
    return [row for chunk in chunks(ids) for row in tx.all(query.where(runs.c.id.in_(chunk)))]


def numbered_from(tx: Tx, wanted: Filter, seq: int, limit: int) -> Sequence[Row]:
    """Oldest first."""
    runs = tx.tables.runs
    query = select(runs).where(runs.c.seq >= seq, confined(runs.c.job, wanted.within))
    if wanted.job is not None:
        query = query.where(runs.c.job == wanted.job)
    return tx.all(query.order_by(runs.c.seq).limit(limit))
