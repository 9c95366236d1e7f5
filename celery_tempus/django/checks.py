"""System checks. All are warnings, so that none blocks `migrate`."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from celery import Celery
from celery.utils.imports import symbol_by_name
from django.apps import apps
from django.core.checks import Warning
from django.db import Error, connections
from django.db.models import Min
from sqlalchemy import make_url
from sqlalchemy.exc import DBAPIError

from celery_tempus.celery_hooks.current_app import current_app
from celery_tempus.context import Context
from celery_tempus.db import migrate
from celery_tempus.db.django import project
from celery_tempus.db.store import Store
from celery_tempus.django.loading import known_tasks
from celery_tempus.errors import TempusError
from celery_tempus.model.fields import did_you_mean
from celery_tempus.model.text import describe_error
from celery_tempus.queries import job_search
from celery_tempus.settings import DEFAULT_DATABASE_URL

_MOST_TASKS = 1_000
_MOST_WARNINGS = 20
# Celery's default says nothing, since beat may be started with -S.
_NOT_ANOTHER_SCHEDULER = (None, "tempus", "celery.beat:PersistentScheduler")


def check_project(databases: Collection[str] | None = None, **_: Any) -> list[Warning]:
    if "celery.bin.celery" in sys.modules:  # beat and the workers run the checks, and drop what they find
        return []
    app = current_app()
    if app.main == "default" and not app.conf.broker_url:
        hint = "Import it in the project's __init__.py: from .celery import app as celery_app"
        return [Warning("The project's Celery app is not loaded.", hint, id="tempus.W001")]
    try:
        store = Context.of(app).store
    except TempusError as error:
        return [*_check_scheduler(app), Warning(str(error), id="tempus.W002")]
    users = {str(entry.get("task")): f"The beat_schedule entry {name!r}" for name, entry in _entries(app)}
    found = [*_check_scheduler(app)]
    if not project.is_under_test():
        found += _check_files(store)
        # With the database away, as while an image is built, there is nothing to tell.
        with suppress(TempusError, DBAPIError), closing(store):
            if _is_migrated(store):
                jobs = store.read(job_search.tasks_in_use, _MOST_TASKS)
                users = {**{task: f"The job {name!r}" for task, name in jobs}, **users}
            elif not _is_about_to_be_migrated(store, databases):
                message = f"The store at {store} is not migrated."
                found.append(Warning(message, "Run manage.py migrate.", id="tempus.W004"))
        users = {**_tasks_of_rows(), **users}
    return [*found, *_check_tasks(users)]


def _check_scheduler(app: Celery) -> Iterator[Warning]:
    from celery_tempus.scheduler.beat import Scheduler

    name = app.conf.beat_scheduler
    with suppress(Exception):  # what cannot be imported is not ours
        if name in _NOT_ANOTHER_SCHEDULER or issubclass(symbol_by_name(name), Scheduler):
            return
    hint = 'Set CELERY_BEAT_SCHEDULER = "celery_tempus.Scheduler".'
    yield Warning(f"Beat's scheduler is {name}, which fires no job of Tempus.", hint, id="tempus.W003")


def _is_migrated(store: Store) -> bool:
    if not store.exists:
        return False
    with store.connections.connect() as connection:
        return migrate.revision_of(connection, store.settings.table_prefix) >= migrate.HEAD


def _is_about_to_be_migrated(store: Store, databases: Collection[str] | None) -> bool:
    """Whether `manage.py migrate` runs these checks, on the store's database."""
    return sys.argv[1:2] == ["migrate"] and store.settings.django_database in (databases or ())


def _check_files(store: Store) -> Iterator[Warning]:
    file = store.connections.file and store.connections.file.resolve()
    for database in connections.all():
        if database.vendor == "sqlite" and Path(database.settings_dict["NAME"]).resolve() == file:
            message = "The store is in the site's SQLite file, where beat's writes can fail its transactions."
            hint = 'Give the store a file of its own, or set "transaction_mode": "IMMEDIATE" in OPTIONS.'
            if database.settings_dict["OPTIONS"].get("transaction_mode") != "IMMEDIATE":
                yield Warning(message, hint, id="tempus.W006")
    default = Path(str(make_url(DEFAULT_DATABASE_URL).database)).resolve()
    if default != file and default.exists():
        hint = "To keep its jobs and history, name it in CELERY_TEMPUS_DATABASE_URL. Otherwise delete it."
        yield Warning(f"The store is {store}, so {default} is no longer used.", hint, id="tempus.W007")


def _entries(app: Celery) -> list[tuple[str, Mapping[str, Any]]]:
    return [(name, entry) for name, entry in app.conf.beat_schedule.items() if isinstance(entry, Mapping)]


def _tasks_of_rows() -> dict[str, str]:
    if apps.is_installed("django_celery_beat"):
        enabled = apps.get_model("django_celery_beat", "PeriodicTask").objects.filter(enabled=True)
        with suppress(Error):
            found = enabled.order_by().values_list("task").annotate(Min("name"))[:_MOST_TASKS]
            return {task: f"The periodic task {name!r}" for task, name in found}
    return {}


def _check_tasks(users: Mapping[str, str]) -> Iterator[Warning]:
    """`users` says, for each task, what runs it."""
    wanted = {task for task in users if not task.startswith(("celery.", "tempus."))}
    try:
        known = known_tasks() if wanted else []
    except Exception as error:
        yield Warning(f"The app's tasks cannot be imported: {describe_error(error)}", id="tempus.W005")
        return
    for task in sorted(wanted - {*known})[:_MOST_WARNINGS]:
        ending = did_you_mean(task, known) or "."
        hint = "If another project's workers have it, add tempus.W005 to SILENCED_SYSTEM_CHECKS."
        yield Warning(
            f"{users[task]} names the task {task!r}, which does not exist{ending}", hint, id="tempus.W005"
        )
