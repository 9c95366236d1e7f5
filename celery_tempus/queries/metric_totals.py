"""The store in numbers, for metrics. Each result is bounded, however many jobs and runs there are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import case, func, select

from celery_tempus.db.tables import COUNTED_STATES
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.cluster import leader, replicas, workers
from celery_tempus.model.histograms import Bucket
from celery_tempus.model.limit import LimitStatus
from celery_tempus.model.run import UNFINISHED
from celery_tempus.queries import dead_letter_search, health, limit_totals
from celery_tempus.settings import Settings

OTHER = "(other)"
_MOST_LIMITS = 1000
COUNTERS = (*(f"{state}_count" for state in COUNTED_STATES), "busy_seconds")


@dataclass(frozen=True, slots=True)
class Totals:
    """Everything that one scrape of /metrics reads from the store."""

    leader: str | None
    replicas: int
    workers: int
    lateness: float
    dead_letters: int
    problems: dict[str, int]  # by kind
    alerts: dict[str, int]  # by kind
    unfinished: dict[str, int]  # by state
    longest_wait: dict[str, float]  # by state
    limits: Sequence[LimitStatus]
    jobs: int
    histograms: dict[Bucket, tuple[int, float]]  # attempts, and their seconds
    named: Sequence[Row]
    rest: dict[str, float]  # `COUNTERS`, summed over the jobs that are not named


def read(tx: Tx, settings: Settings) -> Totals:
    runs, alerts = tx.tables.runs.c, tx.tables.alerts.c
    unfinished = tx.all(
        select(runs.state, func.count(), func.min(case((runs.awaits_steps, None), else_=runs.due_at)))
        .where(runs.state.in_(UNFINISHED))
        .group_by(runs.state)
    )
    due = health.longest_due(tx)
    named = _oldest_jobs(tx, settings.metrics_jobs)
    others, *sums = _sum_of_rest(tx, named)
    return Totals(
        leader=leader.current(tx),
        replicas=len(replicas.live(tx)),
        workers=sum(not worker.is_stopping for worker in workers.live(tx)),
        lateness=_age(tx, due[0]) if due else 0,
        dead_letters=dead_letter_search.count(tx, dead_letter_search.Filter()),
        problems=Counter(problem.kind for problem in health.problems_and_alerts(tx, settings)),
        alerts=dict(map(tuple, tx.all(select(alerts.kind, func.count()).group_by(alerts.kind)))),
        unfinished={state: number for state, number, _ in unfinished},
        longest_wait={state: _age(tx, since or tx.now) for state, _, since in unfinished},
        limits=limit_totals.listed(tx)[:_MOST_LIMITS],
        jobs=len(named) + others,
        histograms=_histograms(tx, settings.metrics_jobs),
        named=named,
        rest={name: float(total or 0) for name, total in zip(COUNTERS, sums, strict=True)},
    )


def _histograms(tx: Tx, limit: int) -> dict[Bucket, tuple[int, float]]:
    """Read each bucket's attempts and seconds. The tasks that first ran after `limit` others are summed."""
    c = tx.tables.histograms.c
    oldest = select(c.task).group_by(c.task).order_by(func.min(c.created_at), c.task).limit(limit).subquery()
    buckets = c.name, oldest.c.task, c.up_to_ms
    query = select(*buckets, func.sum(c.attempts), func.sum(c.seconds)).group_by(*buckets)
    rows = tx.all(query.select_from(tx.tables.histograms.outerjoin(oldest, oldest.c.task == c.task)))
    return {
        Bucket(name, task or OTHER, up_to_ms): (int(attempts), float(seconds))
        for name, task, up_to_ms, attempts, seconds in rows
    }


def _age(tx: Tx, moment: datetime) -> float:
    return max((tx.now - moment).total_seconds(), 0)


def _oldest_jobs(tx: Tx, limit: int) -> Sequence[Row]:
    """Return the jobs that get their own metrics: the oldest, so replicas agree and none is displaced."""
    c = tx.tables.jobs.c
    failures = case((health.is_stopped_on_purpose(tx), 0), else_=c.failures_in_row)
    about = (c.name, c.created_at, c.last_success_at, failures.label("failures_in_row"))
    query = select(*about, *(c[n] for n in COUNTERS))
    return tx.all(query.where(c.name != OTHER).order_by(c.created_at, c.name).limit(limit))


def _sum_of_rest(tx: Tx, named: Sequence[Row]) -> Row:
    c = tx.tables.jobs.c
    query = select(func.count(c.name), *(func.sum(c[name]) for name in COUNTERS))
    if not named:
        return tx.first(query)
    last = named[-1]
    is_later = (c.created_at > last.created_at) | ((c.created_at == last.created_at) & (c.name > last.name))
    return tx.first(query.where(is_later | (c.name == OTHER)))
