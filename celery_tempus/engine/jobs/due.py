"""Finding what is due. The work follows the number of due rows, never the number stored."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, bindparam, func, select, true

from celery_tempus.db.prebuilt import NOW, moment, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx

OVERTAKING = 100


class DueQueries(NamedTuple):
    """The queries that lock a batch of due jobs, or of due runs."""

    oldest: Any
    overtaking: Any
    first_of_instant: Any | None
    when: str
    limit: int


def can_fire(in_code: Column[Any], job: Column[Any], has_jobs_in_code: bool) -> ColumnElement[bool]:
    return ~in_code | job.in_(bindparam("jobs_in_code", expanding=True)) if has_jobs_in_code else ~in_code


def _unseen(time: Any) -> Any:
    """Statistics never foresee a burst. Given the time, PostgreSQL would sort all of it for each batch."""
    return select(time).scalar_subquery()


def queries(query: Any, when: Column[Any], limit: int, *ties: Column[Any]) -> DueQueries:
    query = query.where(when <= _unseen(NOW)).with_for_update(skip_locked=True)
    overtaking = query.where(when > _unseen(moment("since"))).order_by(when.desc()).limit(OVERTAKING)
    first = query.where(when >= _unseen(moment("instant"))).order_by(when, *ties).limit(OVERTAKING)
    return DueQueries(
        query.order_by(when, *ties).limit(limit), overtaking, first if ties else None, when.name, limit
    )


def lock_due(tx: Tx, due: DueQueries, jobs_in_code: Collection[str]) -> list[Row]:
    """Lock the longest due, and ahead of them a few that fell due since: a burst must starve nobody."""
    given = {"now": tx.now, "jobs_in_code": list(jobs_in_code)}
    oldest = tx.all(due.oldest, given)
    if len(oldest) < due.limit:
        return list(oldest)
    newer = tx.all(due.overtaking, {**given, "since": getattr(oldest[-1], due.when)})[::-1]
    if len(newer) == OVERTAKING and due.first_of_instant is not None:
        # Read backwards, the index gave the least frequent jobs of the instant at which the list was cut.
        instant = getattr(newer[0], due.when)
        later = [row for row in newer if getattr(row, due.when) != instant]
        first = tx.all(due.first_of_instant, {**given, "instant": instant})
        newer = [*(row for row in first if getattr(row, due.when) == instant), *later]
    return [*newer, *oldest]


@prebuilt
def _next_times(tables: Tables, has_jobs_in_code: bool) -> Any:
    jobs, runs = tables.jobs.c, tables.runs.c
    slots, timers = tables.limit_slots.c, tables.limit_timers.c

    def soonest(when: Column[Any], condition: ColumnElement[bool]) -> Any:
        return select(when).where(when.is_not(None), condition).order_by(when).limit(1).scalar_subquery()

    return select(
        soonest(jobs.next_run_at, can_fire(jobs.in_code, jobs.name, has_jobs_in_code)),
        soonest(runs.wake_at, can_fire(runs.in_code, runs.job, has_jobs_in_code)),
        select(func.min(timers.at)).scalar_subquery(),
        select(func.min(slots.seq)).where(slots.phase == "freed").scalar_subquery(),
        soonest(jobs.held_until, true()),
    )


def next_times(tx: Tx, jobs_in_code: Collection[str]) -> tuple[datetime | None, datetime | None]:
    """When there is next a job to plan or to resume, and a run to dispatch or a limit to look at."""
    row: Row = tx.first(_next_times(tx.tables, bool(jobs_in_code)), {"jobs_in_code": list(jobs_in_code)})
    job_at, run_at, limit_at, freed_slot, resume_at = row
    job_at = min(filter(None, (job_at, resume_at)), default=None)
    return job_at, min(filter(None, (run_at, limit_at, freed_slot and tx.now)), default=None)
