"""Counts for charts, over a bounded number of rows."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Integer, case, cast, func, select

from celery_tempus.db.project_filter import Within, confined
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.queries import run_search

MOST_RUNS = 20_000


def earliest(tx: Tx, within: Within, since: datetime) -> Row | None:
    """Return the `seq` and `created_at` of a chart's first run: from `since`, or later if there are many."""
    c = tx.tables.runs.c
    low, high = run_search.bounds(tx)
    reach = MOST_RUNS if within is None else run_search.WINDOW
    first = run_search.first_made_from(tx, since, max(low, high - reach), high)
    query = select(c.seq, c.created_at).where(c.seq.between(first, high), run_search.in_projects(tx, within))
    return tx.first(query.order_by(c.seq).limit(1))


def outcomes(tx: Tx, within: Within, first: int, start: datetime, step: int) -> Sequence[Row]:
    """Count runs by time `bucket` and `state`: their `number`, and the worst start delay as `late`."""
    c, epoch = tx.tables.runs.c, tx.dialect.epoch
    position = (epoch(c.created_at) - start.timestamp()) / step
    bucket = cast(position, Integer) if tx.dialect.truncates_in_casts else func.floor(position)
    # A one-shot may be saved, and a dead letter imported, long after its time.
    is_backdated = epoch(c.created_at) - epoch(c.due_at) > tx.now.timestamp() - start.timestamp()
    late = epoch(c.started_at) - epoch(case((is_backdated, c.created_at), else_=c.due_at))
    rows = (
        select(bucket.label("bucket"), c.state, late.label("late"))
        .where(c.seq >= first, run_search.in_projects(tx, within))
        .subquery()
        .c
    )
    query = select(rows.bucket, rows.state, func.count().label("number"), func.max(rows.late).label("late"))
    return tx.all(query.group_by(rows.bucket, rows.state))


def coming(tx: Tx, within: Within, until: datetime, limit: int) -> Sequence[Row]:
    """Return the jobs that are due before `until`, in groups that fire together, the largest first."""
    c = tx.tables.jobs.c
    key = (c.next_run_at, c.timing_json, c.zone)
    query = select(*key, func.count().label("number"), func.min(c.name).label("example"))
    query = query.add_columns(func.max(c.anchor).label("anchor"))  # any would do: they share an instant
    query = query.where(c.next_run_at < until, c.problem.is_(None), confined(c.name, within)).group_by(*key)
    return tx.all(query.order_by(func.count().desc()).limit(limit))
