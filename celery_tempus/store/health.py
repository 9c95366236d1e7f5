"""What is wrong right now. The watchdog turns changes in this list into alerts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, literal_column, select

from celery_tempus.model.alert import Alert
from celery_tempus.schedules import format_duration
from celery_tempus.store import jobs, queues, replicas, resending, run_search, workers
from celery_tempus.store.scopes import Within
from celery_tempus.store.tx import Row, Tx

MOST_PER_KIND = 1000
MOST_DRIFT = 5.0
_TIME_TO_STOP = timedelta(seconds=5)


def problems(tx: Tx, after: timedelta, streak: int) -> list[Alert]:
    return [
        *_of_replicas(tx),
        *_late(tx, after),
        *_of_queues(tx, after),
        *_of_jobs(tx, streak),
        *_overdue(tx),
    ]


def no_scheduler(tx: Tx) -> Alert:
    return Alert("no_scheduler", "", "No beat is running, so nothing is being scheduled or retried.", tx.now)


def describe_drift(seconds: float) -> str:
    side = "ahead of" if seconds > 0 else "behind"
    return f"{_rounded(timedelta(seconds=abs(seconds)))} {side} the database's"


def _rounded(duration: timedelta) -> str:
    return format_duration(timedelta(seconds=round(duration.total_seconds())))


def _of_replicas(tx: Tx) -> Iterator[Alert]:
    live = replicas.live(tx)
    if not live:
        yield no_scheduler(tx)
    for row in live:
        if abs(row.clock_drift) > MOST_DRIFT:
            message = f"The clock of the replica {row.name} is {describe_drift(row.clock_drift)}."
            yield Alert("clock_drift", row.name, message, tx.now)


def longest_due(tx: Tx) -> tuple[datetime, str] | None:
    """Since when something has been waiting for a beat, and its name."""
    jobs, runs = tx.tables.jobs.c, tx.tables.runs.c
    job = tx.first(
        select(jobs.next_run_at, jobs.name)
        .where(jobs.next_run_at <= tx.now)
        .order_by(jobs.next_run_at)
        .limit(1)
    )
    run = tx.first(
        select(runs.wake_at, runs.job, runs.task)
        .where(runs.wake_at <= tx.now)
        .order_by(runs.wake_at)
        .limit(1)
    )
    found = [*([(job[0], job.name)] if job else []), *([(run[0], run.job or run.task)] if run else [])]
    return min(found, default=None)


def _late(tx: Tx, after: timedelta) -> Iterator[Alert]:
    if (due := longest_due(tx)) and tx.now - due[0] > after:
        message = (
            f"Runs are late: {due[1]!r} has been due for {_rounded(tx.now - due[0])} and has not been sent."
        )
        yield Alert("runs_late", "", message, tx.now)


def _of_queues(tx: Tx, after: timedelta) -> Iterator[Alert]:
    waiting: dict[str, list[Row]] = defaultdict(list)
    for lane in resending.lanes(tx, tx.now - after):
        waiting[lane.queue].append(lane)
    for queue, since in queues.unserved(tx).items():
        if tx.now - since > after and queue not in waiting:
            message = f"The queue {queue!r} has had messages and no worker for {_rounded(tx.now - since)}."
            yield Alert("no_worker", queue, message, tx.now)
    live = workers.live(tx) if waiting else []
    served = {queue for worker in live if not worker.is_stopping for queue in worker.report.queues}
    for queue, lanes in waiting.items():
        number, wait = sum(lane.number for lane in lanes), tx.now - min(lane.oldest for lane in lanes)
        what = f"{number:,} run{'s have' if number > 1 else ' has'} waited up to {_rounded(wait)}"
        if queue in served:
            yield Alert("runs_unclaimed", queue, f"The queue {queue!r} is backed up: {what}.", tx.now)
        else:
            yield Alert("no_worker", queue, f"The queue {queue!r} has no worker, and {what}.", tx.now)


def queues_keeping(tx: Tx, within: Within, longer_than: timedelta) -> list[str]:
    c = tx.tables.runs.c
    waiting = (c.state == "queued", c.sent_at < tx.now - longer_than, run_search.in_projects(tx, within))
    return tx.column(select(c.queue).where(*waiting).distinct().order_by(c.queue))


def is_stopped_on_purpose(tx: Tx) -> ColumnElement[bool]:
    """Such a job no longer counts as failing. One that `max_failures` paused still does."""
    c = tx.tables.jobs.c
    is_held = c.held_reason.is_not(None) & ~jobs.has_paused_itself(tx.tables)
    return c.paused | c.retired_reason.is_not(None) | is_held


def _of_jobs(tx: Tx, streak: int) -> Iterator[Alert]:
    c = tx.tables.jobs.c
    query = select(c.name, c.failures_in_row, c.skips_in_row, c.held_reason).limit(MOST_PER_KIND)
    # Ordered by an expression, so that no planner walks every job by its name.
    query = query.where(c.retired_reason.is_(None), ~c.paused).order_by(c.name + "")
    # A partial index serves only its own condition, spelled out.
    zero = literal_column("0", c.skips_in_row.type)
    is_failing = ~is_stopped_on_purpose(tx) & (c.held_reason.is_not(None) | (c.failures_in_row >= streak))
    for job in tx.all(query.where(c.failures_in_row > zero, is_failing)):
        what = (
            f"paused itself: {job.held_reason}"
            if job.held_reason
            else f"failed {job.failures_in_row} times in a row."
        )
        yield Alert("job_failing", job.name, f"Job {job.name!r} has {what}", tx.now)
    for job in tx.all(
        query.where(c.skips_in_row > zero, c.skips_in_row >= streak, c.next_run_at.is_not(None))
    ):
        message = f"Job {job.name!r} was skipped {job.skips_in_row} times in a row, behind an earlier run."
        yield Alert("job_skipped", job.name, message, tx.now)


def _overdue(tx: Tx) -> Iterator[Alert]:
    c = tx.tables.runs.c
    query = select(c.id, c.job, c.task, c.worker).where(
        c.state == "running", c.overdue_at < tx.now - _TIME_TO_STOP
    )
    for run in tx.all(query.order_by(c.seq).limit(MOST_PER_KIND)):
        message = f"Run {run.id} of {run.job or run.task!r} is past its timeout and goes on in {run.worker}."
        yield Alert("run_overdue", run.id, message, tx.now)
