"""What is wrong right now.

`problems` alone decides when an alert is raised and when it is over. `status`, the overview and the metrics
show its list, and also the alerts that are still open.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import get_args

from sqlalchemy import ColumnElement, case, func, literal_column, select

from celery_tempus.db import connections, store_info
from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.project_filter import Within, confined
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.cluster import alerts, queues, replicas, workers
from celery_tempus.engine.jobs import deadlines, jobs
from celery_tempus.engine.runs import resending
from celery_tempus.model.access import project_of
from celery_tempus.model.alert import Alert, Kind
from celery_tempus.model.text import stamp
from celery_tempus.queries import run_search
from celery_tempus.schedules import format_duration
from celery_tempus.settings import Settings

MOST_PER_KIND = 1000
MOST_DRIFT = 5.0
_RARELY = timedelta(hours=1)
_QUOTING_NOTHING = ("job_set_aside", "job_without_code", "job_failing", "job_skipped", "deadline_missed")
_TIME_TO_START = timedelta(seconds=1)
_TIME_TO_STOP = timedelta(seconds=5)
_LONGEST_POSTPONEMENT = timedelta(
    minutes=1
)  # more than the outbox puts off a run; bounds the rows that are read


def problems(tx: Tx, settings: Settings, within: Within = None) -> list[Alert]:
    """List what is wrong now. With `within`, only what concerns those projects, and no process's name."""
    after, live = settings.alert_after, replicas.live(tx)
    found = [
        *scheduling_problems(tx, live, within),
        *([] if settings.workers_scale_to_zero else _no_worker_left(tx, after)),
        *_late(tx, after, within),
        *_refused(tx, within),
        *_unplannable(tx, live, within),
        *_streak_problems(tx, settings.alert_streak, within),
        *deadlines.missed(tx, within, MOST_PER_KIND),
    ]
    if within is not None:
        return [*found, *_unclaimed_in_projects(tx, after, within)]
    return [
        *found,
        *_standing_by(tx),
        *_drifting(tx, live),
        *_queue_problems(tx, after),
        *_untracked(tx),
        *_overdue(tx),
    ]


def problems_and_alerts(tx: Tx, settings: Settings, within: Within = None) -> list[Alert]:
    """List the problems, and after them the alerts that beat has yet to resolve."""
    found = {problem.key: problem for problem in problems(tx, settings, within)}
    for alert in alerts.open_alerts(tx):
        is_theirs = within is None or (alert.kind in _QUOTING_NOTHING and project_of(alert.subject) in within)
        if is_theirs and alert.kind in get_args(Kind):  # a newer release may know more kinds
            found.setdefault(alert.key, alert)
    return list(found.values())


def scheduling_problems(tx: Tx, live: Sequence[Row], within: Within) -> Iterator[Alert]:
    """Yield the problem that no beat is running, or that none of the `live` ones sends anything."""
    # A beat that cannot write cannot check in either, and so looks as if it had stopped.
    if not live and connections.is_read_only(tx.connection, tx.dialect):
        message = "The database is read-only, so nothing can be scheduled, started or recorded."
        yield Alert("database_read_only", "", f"{message} Is it a standby, or is its disk full?", tx.now)
    elif not live:
        yield no_scheduler(tx)
    elif all(row.broker_error or _is_held_up(row) for row in live):
        errors = [row.broker_error for row in live if row.broker_error and within is None]
        cause = errors[0] if errors else "Its broker is probably down; its log has the cause."
        yield Alert("not_sending", "", f"Beat is running but sends nothing. {cause}", tx.now)


def _is_held_up(replica: Row) -> bool:
    return replica.serving_since is None and abs(replica.seen_at - replica.started_at) > _TIME_TO_START


def no_scheduler(tx: Tx) -> Alert:
    return Alert("no_scheduler", "", "No beat is running, so nothing is being scheduled or retried.", tx.now)


def describe_drift(seconds: float) -> str:
    side = "ahead of" if seconds > 0 else "behind"
    return f"{_rounded(timedelta(seconds=abs(seconds)))} {side} the database's"


def _rounded(duration: timedelta) -> str:
    return format_duration(timedelta(seconds=round(duration.total_seconds())))


def _standing_by(tx: Tx) -> Iterator[Alert]:
    row = store_info.read(tx)
    if row.standing_by_at and abs(tx.now - row.standing_by_at) < replicas.ALIVE_FOR:
        yield Alert("beat_standing_by", "", f"A beat stands by: {row.standing_by}", tx.now)


def _drifting(tx: Tx, live: Sequence[Row]) -> Iterator[Alert]:
    for row in live:
        if abs(row.clock_drift) > MOST_DRIFT:
            message = f"The clock of the replica {row.name} is {describe_drift(row.clock_drift)}."
            yield Alert("clock_drift", row.name, message, tx.now)


def longest_due(tx: Tx, within: Within = None) -> tuple[datetime, str] | None:
    """Return the due time and name of the job or run that has waited longest for a beat to send it."""
    c, runs = tx.tables.jobs.c, tx.tables.runs.c
    job = tx.first(
        select(c.next_run_at, c.name)
        .where(c.next_run_at <= tx.now, confined(unindexed(c.name), within))
        .order_by(c.next_run_at)
        .limit(1)
    )
    found = [(job[0], job.name)] if job else []
    # Each time that the broker refuses a run, its `wake_at` moves on.
    since = case((runs.due_at > runs.created_at, runs.due_at), else_=runs.created_at)
    is_first_try = ~runs.waited & (runs.resends == 0) & (runs.vanished == 0)
    is_postponed = runs.is_postponed
    is_unsent = (
        (runs.wake_at <= tx.now + _LONGEST_POSTPONEMENT) & (since <= tx.now) & (is_first_try | is_postponed)
    )
    for when, condition in ((runs.wake_at, runs.wake_at <= tx.now), (since, is_unsent)):
        query = select(when, runs.job, runs.task).where(condition, run_search.in_projects(tx, within))
        if run := tx.first(query.order_by(when).limit(1)):
            found.append((run[0], run.job or run.task))
    return min(found, default=None)


def _late(tx: Tx, after: timedelta, within: Within) -> Iterator[Alert]:
    if (due := longest_due(tx, within)) and tx.now - due[0] > after:
        message = (
            f"Runs are late: {due[1]!r} has been due for {_rounded(tx.now - due[0])} and has not been sent."
        )
        yield Alert("runs_late", "", message, tx.now)


def _no_worker_left(tx: Tx, after: timedelta) -> Iterator[Alert]:
    """Report that all workers are gone, even while no run waits for them, if there ever were any."""
    c, known = tx.tables.workers.c, tx.tables.queues.c
    is_real = c.seen_at < tx.now + after  # not written while the clock was ahead
    if tx.first(select(c.id).where(c.alive_until > tx.now, ~c.stopped, is_real).limit(1)):
        return
    times = (known.tempus_seen_at, known.foreign_seen_at)
    on_a_queue, other_kind = tx.all(select(*map(func.max, times)))[0]
    # A worker's row is pruned sooner than its queue's.
    last = tx.scalar(select(func.max(c.seen_at))) or on_a_queue
    if last and abs(tx.now - max(last, other_kind or last)) > after:
        message = f"No worker with Tempus is running. The last was seen at {stamp(last)}."
        yield Alert("no_worker", "", message, tx.now)


def _queue_problems(tx: Tx, after: timedelta) -> Iterator[Alert]:
    waiting: dict[str, list[Row]] = defaultdict(list)
    for group in resending.backlogs(tx, tx.now - after):
        waiting[group.queue].append(group)
    for queue, since in queues.unserved(tx).items():
        if tx.now - since > after and queue not in waiting:
            message = f"The queue {queue!r} has had messages and no worker for {_rounded(tx.now - since)}."
            yield Alert("no_worker", queue, message, tx.now)
    live = workers.live(tx) if waiting else []
    served = {queue for worker in live if not worker.is_stopping for queue in worker.report.queues}
    for queue, groups in waiting.items():
        number, wait = sum(group.number for group in groups), tx.now - min(group.oldest for group in groups)
        what = f"{number:,} run{'s have' if number > 1 else ' has'} waited up to {_rounded(wait)}"
        if queue in served:
            yield Alert("runs_unclaimed", queue, f"The queue {queue!r} is backed up: {what}.", tx.now)
        else:
            yield Alert("no_worker", queue, f"The queue {queue!r} has no worker, and {what}.", tx.now)


def _untracked(tx: Tx) -> Iterator[Alert]:
    """Yield the queues that had workers with Tempus, or sealed messages, and now get plain ones."""
    c = tx.tables.queues.c
    has_vanishing = c.untracked_at > tx.now - queues.FOREIGN_REMEMBERED
    is_mixed = (c.foreign_seen_at > tx.now - queues.FOREIGN_REMEMBERED) & (
        c.unsealer_seen_at > tx.now - queues.TEMPUS_REMEMBERED
    )
    lately = select(c.name, has_vanishing).where(has_vanishing | is_mixed)
    for queue, vanishes in tx.all(lately.order_by(c.name).limit(MOST_PER_KIND)):
        cause = "Messages kept vanishing unclaimed from" if vanishes else "Another kind of worker was seen on"
        message = (
            f"{cause} the queue {queue!r}, so its runs go out as plain messages, and locks and retries "
            "do not hold there. Look for a worker without Tempus, or one that cannot open this store."
        )
        yield Alert("queue_untracked", queue, message, tx.now)


def _unclaimed_in_projects(tx: Tx, after: timedelta, within: Within) -> Iterator[Alert]:
    c = tx.tables.runs.c
    waiting = (c.state == "queued", c.sent_at < tx.now - after, run_search.in_projects(tx, within))
    for queue in tx.column(select(c.queue).where(*waiting).distinct().order_by(c.queue)):
        message = f"Runs have been waiting for a worker in the queue {queue!r}."
        yield Alert("runs_unclaimed", queue, message, tx.now)


def _refused(tx: Tx, within: Within) -> Iterator[Alert]:
    for name, error in sorted(replicas.refusals(tx).items())[:MOST_PER_KIND]:
        if within is None:
            yield Alert("job_refused", name, f"Beat refused a declaration. {error}", tx.now)
        elif project_of(name) in within:  # the error may quote its arguments
            yield Alert("job_refused", name, f"Beat refused the declaration of job {name!r}.", tx.now)


def _unplannable(tx: Tx, live: Sequence[Row], within: Within) -> Iterator[Alert]:
    """Report jobs that look scheduled and will not fire. They are rare, and each kind has its index."""
    c = tx.tables.jobs.c
    # Spelled so that no planner reads all scheduled jobs by the index of `next_run_at`, or of `name`.
    is_scheduled = (case((c.next_run_at.is_not(None), 1)) == 1) & confined(unindexed(c.name), within)
    query = select(c.name, c.problem, c.last_planned_at).where(is_scheduled).order_by(unindexed(c.name))
    for job in tx.all(query.where(c.owed_since.is_not(None), c.problem.is_not(None)).limit(MOST_PER_KIND)):
        yield Alert("job_set_aside", job.name, f"Job {job.name!r} does not fire. {job.problem}", tx.now)
    if live and (in_code := tx.column(query.where(c.in_code == literal_column("true")))):
        declared = replicas.accepted_jobs(tx)
        for name in [name for name in in_code if name not in declared][:MOST_PER_KIND]:
            message = f"Job {name!r} does not fire. Part of it lives in code that no running beat has."
            yield Alert("job_without_code", name, message, tx.now)
    is_ahead = c.last_planned_at > tx.now + timedelta(seconds=MOST_DRIFT)
    if job := tx.first(query.where(is_ahead).order_by(None).order_by(c.last_planned_at.desc()).limit(1)):
        ahead = tx.scalar(select(func.count()).where(is_scheduled, is_ahead))
        message = (
            f"The database's clock has gone back. {ahead:,} job{'s are' if ahead > 1 else ' is'} planned "
            f"ahead of it, {job.name!r} up to {stamp(job.last_planned_at)}, and no beat has put that right."
        )
        yield Alert("clock_jumped", "", message, tx.now)


def is_stopped_on_purpose(tx: Tx) -> ColumnElement[bool]:
    """Match jobs that are paused or retired, but not by `max_failures`. They do not count as failing."""
    c = tx.tables.jobs.c
    is_held = c.held_reason.is_not(None) & ~jobs.has_paused_itself(tx.tables)
    return c.paused | c.retired_reason.is_not(None) | is_held


def _is_streak_long(tx: Tx, streak: int) -> ColumnElement[bool]:
    """Match failing jobs that have reached their own streak, or the default one for how often they run."""
    c, raised = tx.tables.jobs.c, tx.tables.alerts.c
    # Once raised, the alert must not end just because the next instant has come near.
    is_raised = select(raised.kind).where(raised.kind == "job_failing", raised.subject == c.name).exists()
    is_rare = c.next_run_at.is_(None) | (c.next_run_at >= tx.now + _RARELY) | (c.cadence >= _RARELY.seconds)
    default = case((is_rare | is_raised, 1), else_=streak)
    return c.failures_in_row >= func.coalesce(c.alert_after_failures, default)


def _streak_problems(tx: Tx, streak: int, within: Within) -> Iterator[Alert]:
    c = tx.tables.jobs.c
    query = select(c.name, c.failures_in_row, c.skips_in_row, c.held_reason).limit(MOST_PER_KIND)
    # Or a planner may walk every job by its name.
    query = query.where(c.retired_reason.is_(None), ~c.paused, confined(unindexed(c.name), within)).order_by(
        unindexed(c.name)
    )
    # A partial index serves only its own condition, spelled out.
    zero = literal_column("0", c.skips_in_row.type)
    is_failing = ~is_stopped_on_purpose(tx) & (c.held_reason.is_not(None) | _is_streak_long(tx, streak))
    for job in tx.all(query.where(c.failures_in_row > zero, is_failing)):
        what = (
            f"paused itself: {job.held_reason}"
            if job.held_reason
            else f"failed {job.failures_in_row} times in a row."
            if job.failures_in_row > 1
            else "failed."
        )
        yield Alert("job_failing", job.name, f"Job {job.name!r} has {what}", tx.now)
    for job in tx.all(
        query.where(c.skips_in_row > zero, c.skips_in_row >= streak, c.next_run_at.is_not(None))
    ):
        times = f" {job.skips_in_row} times in a row" if job.skips_in_row > 1 else ""
        message = f"Job {job.name!r} was skipped{times}, behind an earlier run."
        yield Alert("job_skipped", job.name, message, tx.now)


def _overdue(tx: Tx) -> Iterator[Alert]:
    c = tx.tables.runs.c
    query = select(c.id, c.job, c.task, c.worker).where(
        c.state == "running", c.overdue_at < tx.now - _TIME_TO_STOP
    )
    for run in tx.all(query.order_by(c.seq).limit(MOST_PER_KIND)):
        message = f"Run {run.id} of {run.job or run.task!r} is past its timeout and goes on in {run.worker}."
        yield Alert("run_overdue", run.id, message, tx.now)
