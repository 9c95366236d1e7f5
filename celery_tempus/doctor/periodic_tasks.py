"""Examines django-celery-beat's periodic tasks. It needs Django."""

from __future__ import annotations

from datetime import datetime

from django.db import Error

from celery_tempus.context import Context
from celery_tempus.db import store_info
from celery_tempus.doctor.report import Report
from celery_tempus.engine.jobs import jobs, periodic_tasks
from celery_tempus.model.passwords import hide_passwords
from celery_tempus.model.text import as_name, describe_error
from celery_tempus.sources.importers.django_database import Record
from celery_tempus.sources.importers.import_batch import ImportBatch
from celery_tempus.sources.periodic_tasks.conversion import convert
from celery_tempus.sources.periodic_tasks.rows import Rows


def examine(
    context: Context, report: Report, declared: set[str], now: datetime, is_readable: bool
) -> dict[str, Record]:
    """Try each row as beat would. Returns the rows that have the name of a declared job."""
    setting = context.settings.periodic_tasks
    has_left = is_readable and context.store.read(store_info.read).left_periodic_tasks_at is not None
    if not (setting or (setting is None and not has_left)):
        report.differences.append(
            "The periodic tasks of django-celery-beat are no source of jobs, so editing one has no effect. "
            "tempus_periodic_tasks decides that."
        )
        return {}
    rows = Rows()
    try:
        tasks = {as_name(task["name"]): task for task in map(rows.as_record, rows.all())}
    except Error as error:
        cause = hide_passwords(describe_error(error).splitlines()[0])
        report.problems.append(f"The periodic tasks of django-celery-beat cannot be read: {cause}")
        return {}
    enabled = {name: task for name, task in tasks.items() if task["enabled"] and name not in declared}
    report.differences.append(
        "The periodic tasks of django-celery-beat are jobs too, and are not listed above. "
        f"Enabled: {len(enabled):,}."
    )
    batch, zone = ImportBatch(context, now), None if rows.has_zones else context.zone
    lacking: dict[str, str] = {}
    for name, task in enabled.items():
        if refusal := convert(batch, task, "", zone).error:
            stored = context.store.read(jobs.by_name, [name]) if is_readable else {}
            if not periodic_tasks.is_defined_elsewhere(stored.get(name)):
                report.problems.append(refusal)
        elif task["task"] not in context.app.tasks:
            lacking.setdefault(task["task"], name)
    report.differences += [
        f"The periodic task {name!r} has the task {task}, which this app lacks: some worker must have it."
        for task, name in lacking.items()
    ]
    return {name: tasks[name] for name in tasks.keys() & declared}
