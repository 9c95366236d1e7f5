"""`beat_schedule` entries as jobs that keep stock beat's behaviour."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from celery import Celery
from celery.beat import ScheduleEntry
from celery.schedules import crontab, maybe_schedule
from celery.schedules import schedule as interval

from celery_tempus.model import codec
from celery_tempus.model.call import encode_call
from celery_tempus.model.in_code import CodeEntry
from celery_tempus.model.text import is_name
from celery_tempus.schedules import InCode, needs_code

DJANGO_KEYS = ("description", "enabled")  # which django-celery-beat allows in an entry
_ENTRY_KEYS = {
    "task",
    "schedule",
    "args",
    "kwargs",
    "options",
    "relative",
    "name",
    "last_run_at",
    "total_run_count",
    *DJANGO_KEYS,
}


class Defaults:
    """The settings that entries depend on. Read once, since Celery's configuration is slow to ask."""

    def __init__(self, app: Celery, max_interval: float) -> None:
        self.max_interval = max_interval
        self.cron_deadline = app.conf.beat_cron_starting_deadline
        self.serializer = app.conf.task_serializer


def read_entry(
    app: Celery, name: str, entry: Mapping[str, Any] | ScheduleEntry, defaults: Defaults
) -> tuple[dict[str, Any], CodeEntry | None]:
    """Convert an entry to a job's fields. Also returns the parts that cannot be stored, if there are any."""
    if isinstance(entry, ScheduleEntry):
        entry = {key: value for key, value in entry if key in _ENTRY_KEYS}
    for key in entry.keys() - _ENTRY_KEYS:
        raise ValueError(f"unknown key {key!r}")
    if entry.get("schedule") is None:
        raise ValueError("it has no schedule")
    fields: dict[str, Any] = {"name": name, "task": entry.get("task"), "overlap": "allow"}
    if "description" in entry:
        fields["description"] = entry["description"] or None
    if "enabled" in entry:
        fields["paused"] = not entry["enabled"]
    schedule = entry["schedule"]
    if entry.get("relative"):
        schedule = maybe_schedule(schedule, relative=True, app=app)
    schedule_in_code = maybe_schedule(schedule, app=app) if needs_code(schedule) else None
    if schedule_in_code is None and type(schedule) is interval:
        schedule = schedule.run_every  # which is quicker to read
    fields["schedule"] = InCode(type(schedule).__name__) if schedule_in_code is not None else schedule
    deadline = defaults.cron_deadline
    if isinstance(schedule, crontab) and deadline is not None:
        fields.update({"catch_up_window": deadline} if deadline else {"catch_up": "none"})

    args, kwargs, options = (
        list(entry.get("args") or ()),
        dict(entry.get("kwargs") or {}),
        dict(entry.get("options") or {}),
    )
    if (seconds := options.pop("expire_seconds", None)) is not None:  # as django-celery-beat spells it
        options.setdefault("expires", seconds)
    call_in_code = None
    if _fits_json(app, defaults, fields["task"], args, kwargs, options):
        fields.update({field: value for field, value in (("args", args), ("kwargs", kwargs)) if value})
        fields.update(_option_fields(options))
    else:
        call_in_code = (args, kwargs, options)
        fields.update(
            _option_fields({key: options[key] for key in ("expires", "serializer") if key in options})
        )
    if schedule_in_code is None and call_in_code is None:
        return fields, None
    return fields, CodeEntry(schedule_in_code, call_in_code, app, defaults.max_interval)


def _option_fields(options: dict[str, Any]) -> dict[str, Any]:
    """Move the options that a job has fields for into those fields, and keep the rest under `options`."""
    fields = {}
    if isinstance(options.get("queue"), str) and is_name(options["queue"]):
        fields["queue"] = options.pop("queue")
    if type(options.get("priority")) is int and 0 <= options["priority"] <= 255:
        fields["priority"] = options.pop("priority")
    if isinstance(options.get("expires"), (int, float, timedelta)) and options["expires"]:
        fields["expires"] = options.pop("expires")
    return {**fields, "options": options} if options else fields


def _fits_json(
    app: Celery,
    defaults: Defaults,
    task_name: Any,
    args: list[Any],
    kwargs: dict[str, Any],
    options: dict[str, Any],
) -> bool:
    """Whether the call can be stored as JSON without changing what its task would receive."""
    call = {"args": args, "kwargs": kwargs, "options": options}
    try:
        encode_call(call)
    except ValueError:
        return False
    task = app.tasks.get(str(task_name))
    serializer = options.get("serializer") or getattr(task, "serializer", None) or defaults.serializer
    # Another serializer keeps what JSON changes.
    return serializer == "json" or codec.comes_back_the_same(call)
