"""Turns a periodic task into what it asks of its job. The importer knows what each field means."""

from __future__ import annotations

from datetime import datetime

from celery_tempus.engine.jobs import definitions
from celery_tempus.engine.jobs.periodic_tasks import PeriodicTask, why_not_firing
from celery_tempus.model.arguments import checked
from celery_tempus.model.job import PERIODIC_TASKS, Declaration, Job, as_job
from celery_tempus.model.text import as_name, describe_error
from celery_tempus.sources.importers import django_beat
from celery_tempus.sources.importers.django_database import Record
from celery_tempus.sources.importers.import_batch import CLEANUP, ImportBatch

ORIGIN = "a periodic task of django-celery-beat"

# A row declares all of these, also when it leaves them empty. So nothing stays of an imported job's.
_UNSET = {
    name: Job.model_fields[name].get_default(call_default_factory=True)
    for name in (
        *("args", "kwargs", "queue", "priority", "expires", "options", "description", "paused"),
        *("timezone", "starts_at", "ends_at", "max_runs"),
    )
}


def convert(batch: ImportBatch, task: Record, digest: str, zone: str | None) -> PeriodicTask:
    """Convert a row. `digest` stands for it in the job, and `zone` replaces that of its crontab."""
    is_enabled, is_one_off = bool(task["enabled"]), bool(task["one_off"])
    if task["name"] == CLEANUP:  # beat adds its own where the result backend needs it
        return PeriodicTask(is_enabled, is_one_off)
    try:
        is_clocked = bool(task["clocked"]) and not (task["interval"] or task["crontab"] or task["solar"])
        if is_clocked and is_one_off and is_enabled:
            task = _armed(task, batch.now)
        fields, _ = django_beat.job_fields(batch, task, zone)
        fields["overlap"] = "allow"
        job = checked(batch.app, as_job({**_UNSET, **fields, "name": as_name(task["name"])}))
        encoded = definitions.encode_declared(Declaration(job, ORIGIN), PERIODIC_TASKS, batch.zone)
        encoded.columns["declared_digest"] = digest
        return PeriodicTask(
            is_enabled,
            is_one_off,
            (job, encoded),
            due_after=None if is_clocked else django_beat.counted_from(task),
        )
    except Exception as error:  # another program's data can be wrong in any way
        cause = str(error) if isinstance(error, ValueError) else describe_error(error)
        return PeriodicTask(is_enabled, is_one_off, error=why_not_firing(task["name"], cause))


def _armed(task: Record, now: datetime) -> Record:
    """Move a clocked time that has passed to now, since its own instant may have had its one run."""
    at = max(filter(None, (django_beat.read_time(task["clocked"]["clocked_time"]), now)))
    return {**task, "last_run_at": None, "clocked": {"clocked_time": at}}
