"""Sends a scheduled run through the scheduler's `apply_entry`, where an app or a monitor has wrapped that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from celery import beat

from celery_tempus.celery_hooks.beat_classes import changed_methods
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Row
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.runs.outbox import Batch, OutboxRun
from celery_tempus.model.timing import decode_timing
from celery_tempus.schedules.to_celery import to_celery

SENDING_METHODS = ("apply_entry", "apply_async", "send_task")
# The fields of a job's timing that move none of its instants, so that its schedule alone describes them.
_MOVE_NO_INSTANT = {"schedule", "timezone", "starts_at", "ends_at", "max_runs", "jitter"}
_MOVE_NO_INSTANT |= {"catch_up", "catch_up_limit", "catch_up_window", "deadline", "alert_after_failures"}


@dataclass(frozen=True, slots=True)
class RunningScheduler:
    """The scheduler object of this beat, and its entries by the names of their jobs."""

    scheduler: beat.Scheduler
    entries: Mapping[str, beat.ScheduleEntry]


@dataclass(slots=True)
class _Sending:
    """What `Scheduler.apply_async` returned or raised. `apply_entry` passes on neither."""

    result: Any = None
    error: BaseException | None = None


_sending: ContextVar[_Sending] = ContextVar("celery_tempus.sending")


def observed(apply_async: Callable[[], Any]) -> Any:
    """Call `Scheduler.apply_async`, and note how it ends for the run that is being sent, if one is."""
    sending = _sending.get(_Sending())
    try:
        sending.result, sending.error = apply_async(), None
    except Exception as error:
        sending.error = (error.__context__ if isinstance(error, beat.SchedulingError) else None) or error
        raise
    return sending.result


def is_wrapped(running: RunningScheduler) -> bool:
    return bool(changed_methods(running.scheduler, SENDING_METHODS))


class EntrySender:
    """Makes a `ScheduleEntry` for each scheduled run of a batch, and has the scheduler apply it."""

    def __init__(self, running: RunningScheduler, store: Store, batch: Batch) -> None:
        self._scheduler = running.scheduler
        self._declared = running.entries
        self._store = store
        self._batch = batch

    @cached_property
    def _jobs(self) -> dict[str, Row]:
        return self._store.read(jobs.by_name, {run.job for run in self._batch.runs if run.job})

    def entry_for(self, run: OutboxRun, **call: Any) -> beat.ScheduleEntry | None:
        """Return an entry with this `args`, `kwargs` and `options`. None if the run is no job's instant."""
        if run.triggered_by != "schedule" or (job := self._jobs.get(run.job or "")) is None:
            return None
        try:
            timing = decode_timing(job.timing_json)
        except ValueError:  # planning reports it, and this run was made before
            return None
        app, declared = self._scheduler.app, self._declared.get(job.name)
        if declared is None:
            entry = self._scheduler.Entry(name=job.name, last_run_at=run.planned_at, app=app)
        else:
            entry = object.__new__(type(declared))  # `copy` would drop its app, and a subclass's attributes
            vars(entry).update(vars(declared))
            declared.last_run_at, declared.total_run_count = app.now(), job.run_count
        is_edited = job.declared_digest is None and not timing.has_schedule_in_code
        if declared is None or is_edited:
            whole = timing.schedule if timing.to_data().keys() <= _MOVE_NO_INSTANT else ()
            entry.schedule = to_celery(app, whole, timing.timetable(job.zone, job.anchor), job.zone)
        vars(entry).update(call, task=run.task, total_run_count=max(job.run_count - 1, 0))
        return entry

    def apply(self, entry: beat.ScheduleEntry, producer: Any) -> Any:
        """Return what the task's `apply_async` returned, or raise what it raised."""
        token = _sending.set(sending := _Sending())
        try:
            self._scheduler.apply_entry(entry, producer=producer)
        finally:
            _sending.reset(token)
        if sending.error:
            raise sending.error
        return sending.result
