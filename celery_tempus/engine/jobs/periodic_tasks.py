"""The jobs that stand for django-celery-beat's periodic tasks, and their runs that those have yet to show."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import func, select

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import changes, definitions, imported_last_runs, jobs
from celery_tempus.model.job import PERIODIC_TASKS, Job
from celery_tempus.model.passwords import hide_passwords
from celery_tempus.model.text import storable

_HELD_BY = "periodic task"
_DISABLED = "Its periodic task is disabled in django-celery-beat."

Version = tuple[Any, ...] | None


@dataclass(frozen=True, slots=True)
class PeriodicTask:
    """What a row asks of the job of its name."""

    is_enabled: bool
    is_one_off: bool
    declared: tuple[Job, definitions.Encoded] | None = None  # None if it is not to be a job
    error: str | None = None  # why it cannot be one
    due_after: datetime | None = None  # a new job makes up for its latest instant after this


class Applied(NamedTuple):
    outdated: list[str]
    refused: dict[str, str]  # why a row does not go with a field that only its job has


def why_not_firing(name: str, cause: str) -> str:
    cause = cause.partition(" is refused: ")[2] or cause
    return storable(
        hide_passwords(f"The periodic task {name!r} of django-celery-beat does not fire: {cause}")
    )


def version(job: Row | None) -> Version:
    return job and (job.declared_digest, job.updated_at, job.held_reason)


def is_held_by_its_row(job: Row) -> bool:
    """Whether another source defines the job, and it is paused because its row is disabled."""
    return bool(job.held_reason == _DISABLED)


def is_defined_elsewhere(job: Row | None) -> bool:
    """Whether `beat_schedule` or another source defines the job, so that a row can only disable it."""
    return job is not None and job.source not in (None, PERIODIC_TASKS) and not job.retired_reason


def apply(
    tx: Tx, tasks: Mapping[str, PeriodicTask | None], versions: Mapping[str, Version], zone: str
) -> Applied:
    """Bring jobs in line with their rows. None stands for a row that is gone.

    `versions` are those of the jobs before the rows were read. The outdated must be read again:
    a job has changed since, perhaps by a beat with newer rows, or a one-off's row does not show its run yet.
    """
    stored, table = jobs.by_name(tx, tasks, lock=True), tx.tables.jobs
    outdated: list[str] = []
    declared: dict[str, PeriodicTask] = {}
    for name, task in tasks.items():
        job = stored.get(name)
        has_unwritten_run = job and job.runs_written_back not in (None, job.run_count)
        if version(job) != versions[name] or (task and task.is_one_off and has_unwritten_run):
            outdated.append(name)
        elif task and task.declared:
            if (
                not job
                or job.declared_digest != task.declared[1].columns["declared_digest"]
                or job.retired_reason
            ):
                declared[name] = task
            if job:
                _hold_or_release(tx, job, is_enabled=True)  # its own `paused` now says it
        elif job and job.source == PERIODIC_TASKS and task:
            definitions.retire(tx, PERIODIC_TASKS, [name], task.error or _DISABLED)
        elif job and job.source == PERIODIC_TASKS:
            # Sites delete a one-off as soon as it is spent, when its message may still be in the queue.
            changes.delete(tx, name, cancels_runs=False)
        elif job:
            _hold_or_release(tx, job, task is None or task.is_enabled)
            if task is None:
                tx.execute(table.update().where(table.c.name == name).values(runs_written_back=None))
    refused = _declare(tx, declared, stored, zone)
    for name, job in jobs.by_name(tx, refused).items():
        if job.source == PERIODIC_TASKS:
            definitions.retire(tx, PERIODIC_TASKS, [name], refused[name])
        else:
            _hold_or_release(tx, job, declared[name].is_enabled)
    return Applied(outdated, refused)


def _declare(
    tx: Tx, tasks: Mapping[str, PeriodicTask], stored: Mapping[str, Row], zone: str
) -> dict[str, str]:
    """Returns those that were refused, each with the reason."""
    table = tx.tables.jobs
    if armed := [
        name for name, task in tasks.items() if name in stored and task.is_one_off and task.is_enabled
    ]:
        tx.execute(table.update().where(table.c.name.in_(armed)).values(run_count=0, runs_written_back=0))
    wanted = [task.declared for task in tasks.values() if task.declared]
    report = definitions.declare(tx, wanted, zone, dry_run=False)
    created = {name: task for name, task in tasks.items() if name not in stored}
    link(tx, created)
    imported_last_runs.make_up_latest(
        tx, {name: task.due_after for name, task in created.items() if task.due_after}
    )
    return {change.name: why_not_firing(change.name, change.error) for change in report if change.error}


def _hold_or_release(tx: Tx, job: Row, is_enabled: bool) -> None:
    """Pause the job while its row is disabled. Another's pause stays, unless it would end by itself."""
    if not is_enabled and (not job.held_reason or jobs.held_until(job)):
        changes.hold(tx, job, _HELD_BY, _DISABLED)
    elif is_enabled and job.held_reason == _DISABLED:
        changes.change(tx, job, "resumed", held_reason=None)


def link(tx: Tx, names: Collection[str]) -> None:
    """Note that these jobs have a row, to which all their runs are to be written back."""
    if names:
        table = tx.tables.jobs
        is_new = table.c.name.in_([*names]) & table.c.runs_written_back.is_(None)
        tx.execute(table.update().where(is_new).values(runs_written_back=0))


def linked(tx: Tx, after: str, limit: int) -> Sequence[Row]:
    """Return a page of the jobs that have or had a row, each with the digest that it was declared with."""
    c = tx.tables.jobs.c
    query = select(c.name, c.declared_digest).where(c.runs_written_back.is_not(None), c.name > after)
    return tx.all(query.order_by(c.name).limit(limit))


def overdue(tx: Tx) -> Sequence[Row]:
    c = tx.tables.jobs.c
    query = select(c.name, c.next_run_at).where(c.runs_written_back.is_not(None), c.next_run_at <= tx.now)
    return tx.all(query)


def latest_run(tx: Tx) -> int:
    return int(tx.scalar(select(func.max(tx.tables.runs.c.seq))) or 0)


def with_unwritten_runs(
    tx: Tx, names: Collection[str] | None = None, since_run: int | None = None
) -> Sequence[Row]:
    """Return the jobs whose rows lack a run: of all, of those named, or of those that have run since."""
    c, runs = tx.tables.jobs.c, tx.tables.runs.c
    query = select(c.name, c.run_count, c.runs_written_back, c.last_planned_at)
    if names is not None:
        query = query.where(c.name.in_([*names]))
    if since_run is not None:
        query = query.where(c.name.in_(select(runs.job).where(runs.seq > since_run)))
    return tx.all(query.where(c.run_count != c.runs_written_back))


def count_runs_after(tx: Tx, job: Row, after: datetime) -> int:
    """Count the job's runs for instants after that one, up to its `last_planned_at`."""
    c = tx.tables.runs.c
    is_between = (c.instant > after) & (c.instant <= job.last_planned_at)
    return int(tx.scalar(select(func.count()).where(c.job == job.name, is_between)))


def note_written(tx: Tx, written: Sequence[Row]) -> None:
    """Record what was written back, unless another beat has done so, or has armed the one-off again."""
    table = tx.tables.jobs
    now = tx.all(
        select(table.c.name, table.c.run_count, table.c.runs_written_back)
        .where(table.c.name.in_([job.name for job in written]))
        .order_by(table.c.name)
        .with_for_update(skip_locked=True)
    )
    was = {job.name: job for job in written}
    counts = [
        {"name": job.name, "runs_written_back": was[job.name].run_count}
        for job in now
        if job.runs_written_back == was[job.name].runs_written_back
        and job.run_count >= was[job.name].run_count
    ]
    tx.update_each(table, counts)


def leave(tx: Tx) -> None:
    """Record that the team has moved out of the rows, which are then no source unless a setting says so."""
    tx.execute(tx.tables.state.update().values(left_periodic_tasks_at=tx.now))


def release(tx: Tx) -> int:
    """Make the rows' jobs the operator's own. Returns how many there were."""
    table = tx.tables.jobs
    unowned = dict.fromkeys(("source", "origin", "declared_fields", "declared_digest"))
    return tx.execute(table.update().where(table.c.source == PERIODIC_TASKS).values(unowned)).rowcount


def firing(tx: Tx, names: Collection[str]) -> list[str]:
    c = tx.tables.jobs.c
    return tx.column(select(c.name).where(c.name.in_([*names]), c.next_run_at.is_not(None)))
