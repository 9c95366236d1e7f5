"""Finding what is due. The work follows the number of due rows, never the number stored."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import Column, ColumnElement, Select, select

from celery_tempus.store.tx import Row, Tx

OVERTAKING = 100


def can_fire(in_code: Column[Any], job: Column[Any], jobs_in_code: Collection[str]) -> ColumnElement[bool]:
    return ~in_code | job.in_(jobs_in_code) if jobs_in_code else ~in_code


def lock_due(tx: Tx, query: Select[Any], when: Column[Any], limit: int, *ties: Column[Any]) -> list[Row]:
    """Lock the longest due, and ahead of them a few that fell due since: a burst must starve nobody."""
    query = query.where(when <= tx.now).with_for_update(skip_locked=True)
    oldest = tx.all(query.order_by(when, *ties).limit(limit))
    if len(oldest) < limit:
        return list(oldest)
    since = when > getattr(oldest[-1], when.name)
    return [*reversed(tx.all(query.where(since).order_by(when.desc()).limit(OVERTAKING))), *oldest]


def next_times(tx: Tx, jobs_in_code: Collection[str]) -> tuple[datetime | None, datetime | None]:
    """When there is next a job to plan, and a run to dispatch."""
    jobs, runs = tx.tables.jobs.c, tx.tables.runs.c

    def soonest(when: Column[Any], condition: ColumnElement[bool]) -> Any:
        return select(when).where(when.is_not(None), condition).order_by(when).limit(1).scalar_subquery()

    row: Row = tx.first(
        select(
            soonest(jobs.next_run_at, can_fire(jobs.in_code, jobs.name, jobs_in_code)),
            soonest(runs.wake_at, can_fire(runs.in_code, runs.job, jobs_in_code)),
        )
    )
    return row[0], row[1]
