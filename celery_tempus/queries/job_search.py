"""Lists and searches jobs, and reads the recent runs of many jobs at once."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from sqlalchemy import ColumnElement, bindparam, func, literal_column, select, union_all

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.planner_hints import newest_with
from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.project_filter import Within, confined, starts_with
from celery_tempus.db.tables import Tables
from celery_tempus.db.text_search import has_text
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.model.text import MAX_NAME, is_name

JobStatus = Literal["active", "paused", "ended", "failing", "broken"]

RECENT = 20
_JOBS_PER_QUERY = 25


def _has_status(tx: Tx, status: JobStatus) -> ColumnElement[bool]:
    c = tx.tables.jobs.c
    is_paused = c.paused | c.held_reason.is_not(None) | c.retired_reason.is_not(None)
    is_failing = c.failures_in_row > literal_column("0", c.failures_in_row.type)
    is_usable = ~is_paused & c.problem.is_(None)
    has_ended = c.next_run_at.is_(None) & c.timing_json.contains('"schedule":')
    return {
        "active": is_usable & ~has_ended,
        "paused": is_paused,
        "ended": is_usable & has_ended,
        "failing": is_failing,
        "broken": c.problem.is_not(None),
    }[status]


def page(
    tx: Tx,
    within: Within,
    search: str | None,
    status: JobStatus | None,
    after: str | None,
    limit: int,
    tag: str | None = None,
    prefix: str | None = None,
) -> Sequence[Row]:
    jobs = tx.tables.jobs
    query = select(jobs).where(confined(jobs.c.name, within)).limit(limit)
    if search and len(search) > MAX_NAME:
        return []
    if search:
        query = query.where(has_text(jobs.c.name, search) | has_text(jobs.c.task, search))
    if status:
        query = query.where(_has_status(tx, status))
    name = jobs.c.name
    if tag is not None and not is_name(tag):
        return []
    if tag is not None:
        tagged = tx.tables.job_tags
        name = tagged.c.job  # its index is in this order
        # 0.1.0 leaves a deleted job's rows there, and may make another of that name.
        query = query.join(tagged, name == jobs.c.name).where(tagged.c.tag == tag, jobs.c.tags.is_not(None))
    if prefix:
        # The range uses the index. LIKE is for MySQL, which otherwise ignores a blank at the end.
        query = query.where(starts_with(name, prefix), name.startswith(prefix, autoescape=True))
    return tx.all((query if after is None else query.where(name > after)).order_by(name))


def names(tx: Tx, within: Within, limit: int) -> list[str]:
    c = tx.tables.jobs.c
    return tx.column(select(c.name).where(confined(c.name, within)).limit(limit))


def tasks_in_use(tx: Tx, limit: int) -> Sequence[Row]:
    """Return each task that an active job runs, with the name of one such job."""
    c = tx.tables.jobs.c
    query = select(c.task, func.min(c.name)).where(_has_status(tx, "active")).group_by(c.task)
    return tx.all(query.limit(limit))


def count(tx: Tx, within: Within) -> int:
    jobs = tx.tables.jobs
    return int(tx.scalar(select(func.count()).select_from(jobs).where(confined(jobs.c.name, within))))


def linking_to(tx: Tx, within: Within, name: str, limit: int) -> Sequence[Row]:
    """Return the jobs whose `then` may name this one. It matches stored text, so the caller checks them."""
    jobs = tx.tables.jobs
    mentions_it = jobs.c.call_json.contains(f'"job":{json.dumps(name)}', autoescape=True)
    return tx.all(
        select(jobs).where(jobs.c.has_links, confined(jobs.c.name, within), mentions_it).limit(limit)
    )


@prebuilt
def _recent(tables: Tables, dialect: Dialect) -> Any:
    c = tables.runs.c
    parts = []
    for number in range(_JOBS_PER_QUERY):
        name: Any = bindparam(f"job_{number}", type_=c.job.type)
        query = select(c.seq, c.id, c.job, c.state, c.planned_at, c.started_at, c.finished_at)
        parts.append(select(newest_with(dialect, query, c.job, name).limit(RECENT).subquery()))
    return union_all(*parts)


def recent_runs(tx: Tx, jobs: Sequence[str]) -> dict[str, list[Row]]:
    """Return each job's latest runs, newest first."""
    found: dict[str, list[Row]] = defaultdict(list)
    for chunk in chunks(jobs, _JOBS_PER_QUERY):
        padded = [*chunk, *[""] * (_JOBS_PER_QUERY - len(chunk))]
        rows = tx.all(
            _recent(tx.tables, tx.dialect), {f"job_{number}": name for number, name in enumerate(padded)}
        )
        for row in sorted(rows, key=lambda row: -row.seq):
            found[row.job].append(row)
    return found
