"""django-celery-beat's periodic tasks as jobs."""

from __future__ import annotations

from datetime import datetime, timedelta
from functools import partial
from typing import Any

from celery.schedules import crontab

from celery_tempus.model import codec
from celery_tempus.model.text import storable
from celery_tempus.schedules import At, Solar, get_zone, to_utc
from celery_tempus.sources.importers.django_database import Record, read_tasks
from celery_tempus.sources.importers.import_batch import ImportBatch

_CRON_COLUMNS = ("minute", "hour", "day_of_week", "day_of_month", "month_of_year")


def gather(batch: ImportBatch, source: str, zone: str | None = None, naive_zone: str | None = None) -> None:
    """Add the periodic tasks of the database at `source` to the batch."""
    tasks = [
        _as_it_reads(task, naive_zone) if naive_zone else task for task in read_tasks(source, batch.notices)
    ]
    batch.add_entries({task["name"]: partial(_job, batch, task, zone) for task in tasks})


def _as_it_reads(value: Any, naive_zone: str) -> Any:
    """Read a time as django-celery-beat does: without USE_TZ, it takes the wall time in TIME_ZONE for UTC."""
    if isinstance(value, dict):
        return {column: _as_it_reads(item, naive_zone) for column, item in value.items()}
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(get_zone(naive_zone)).replace(tzinfo=None)
    return value


def _job(batch: ImportBatch, task: Record, zone: str | None) -> tuple[dict[str, Any], str | None]:
    fields, note = job_fields(batch, task, zone)
    return fields, note or batch.overdue(fields, counted_from(task))


def job_fields(batch: ImportBatch, task: Record, zone: str | None) -> tuple[dict[str, Any], str | None]:
    """Convert a periodic task to a job's fields, with a note if it is paused for a reason of its own."""
    schedule, timing = _timing(batch, task, zone)
    fields = batch.call_and_schedule(
        task["task"], schedule, _json(task, "args"), _json(task, "kwargs"), _options(task)
    )
    fields.update(timing, description=storable(task["description"] or "") or None)
    if task.get("one_off"):
        fields["max_runs"] = 1

    note = None
    if ends_at := read_time(task["expires"]):
        fields["ends_at"] = ends_at
        if ends_at <= max(batch.now, fields.get("starts_at") or batch.now):
            fields["starts_at"], note = None, "(paused: it has expired, or will before it starts)"
    if _has_had_its_one_run(task):
        note = "(paused: a one-off that has already run)"
    if note or not task["enabled"]:
        fields["paused"] = True
    return fields, note


def counted_from(task: Record) -> datetime | None:
    """The time after which the task's next instant is due."""
    start = read_time(task.get("start_time"))
    just_before_start = start and start - timedelta(microseconds=1)
    return read_time(task["last_run_at"]) or just_before_start or read_time(task.get("date_changed"))


def _timing(batch: ImportBatch, task: Record, zone: str | None) -> tuple[Any, dict[str, Any]]:
    start = read_time(task.get("start_time"))
    if row := task.get("interval"):
        interval = timedelta(**{row["period"]: row["every"]})
        # A task that has never run is first due at its start time, or else an interval after its last edit.
        last = read_time(task["last_run_at"]) or (None if start else read_time(task["date_changed"]))
        if last and (not start or start <= last + interval):
            start = batch.phase(last, interval)
        return interval, {"starts_at": start}
    if row := task.get("crontab"):
        schedule = crontab(**{column: row[column] for column in _CRON_COLUMNS})
        return schedule, {"starts_at": start, "timezone": zone or row.get("timezone") or None}
    if row := task.get("solar"):
        return Solar(row["event"], float(row["latitude"]), float(row["longitude"])), {"starts_at": start}
    if row := task.get("clocked"):
        return At(max(filter(None, (read_time(row["clocked_time"]), start)))), {}
    raise ValueError("it has no schedule")


def _has_had_its_one_run(task: Record) -> bool:
    """Whether a one-off task has run. It may still be enabled, if no later tick came to disable it."""
    if task.get("one_off") and task["total_run_count"]:
        return True
    last, clocked = read_time(task["last_run_at"]), read_time((task.get("clocked") or {}).get("clocked_time"))
    return bool(last and clocked and last >= clocked)


def _options(task: Record) -> dict[str, Any]:
    options = {name: task[name] for name in ("queue", "exchange", "routing_key") if task[name]}
    if task.get("priority") is not None:
        options["priority"] = task["priority"]
    if expires := read_time(task["expires"]):
        options["expires"] = expires.isoformat()
    elif task.get("expire_seconds"):
        options["expires"] = task["expire_seconds"]
    headers = _json(task, "headers") or {}
    if not isinstance(headers, dict):
        raise ValueError("headers: must be a JSON object")
    # django-celery-results files each result under this header.
    return {**options, "headers": {**headers, "periodic_task_name": task["name"]}}


def _json(task: Record, column: str) -> Any:
    try:
        return codec.decode(task.get(column) or "null")
    except ValueError as error:
        raise ValueError(f"{column}: {error}") from None


def read_time(value: datetime | str | None) -> datetime | None:
    """Read a stored time. SQLite gives text, and only PostgreSQL gives a zone."""
    if value is None:
        return None
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return to_utc(moment, get_zone("UTC"))
