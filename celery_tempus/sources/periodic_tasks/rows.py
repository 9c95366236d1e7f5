"""Reads and writes django-celery-beat's tables, over Django's connection of the calling thread."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import datetime, timezone
from typing import Any, NamedTuple

import django
from django.apps import apps
from django.conf import settings
from django.db import connections, router
from django.db.models import F
from django.utils.timezone import get_default_timezone, make_naive

from celery_tempus.sources.importers.django_beat import read_time
from celery_tempus.sources.importers.django_database import KINDS, Record

_PAGE = 2_000
_STATE = ("id", "date_changed", "last_run_at", "total_run_count")
_DEFINITION = (
    *("name", "one_off", "enabled", "task", "args", "kwargs", "description", "start_time"),
    *("queue", "exchange", "routing_key", "headers", "priority", "expires", "expire_seconds"),
    *("interval__every", "interval__period", "clocked__clocked_time"),
    *("solar__event", "solar__latitude", "solar__longitude", "crontab__minute", "crontab__hour"),
    *("crontab__day_of_week", "crontab__day_of_month", "crontab__month_of_year", "crontab__timezone"),
)
_COLUMNS = (*_STATE, *_DEFINITION)

# As the driver gives it. Django's conversions are slow, and one bad time zone would fail a whole query.
Raw = tuple[Any, ...]


class LastRun(NamedTuple):
    at: datetime | None
    is_one_off: bool


def id_and_name(row: Raw) -> tuple[int, str]:
    return row[0], row[len(_STATE)]


def definition(row: Raw) -> Raw:
    """Return the columns whose change is one of the job. For a one-off, its runs count among them."""
    is_one_off = row[len(_STATE) + 1]
    return row[_STATE.index("last_run_at") :] if is_one_off else row[len(_STATE) :]


class Rows:
    """The periodic tasks, each joined with its schedule."""

    def __init__(self) -> None:
        if not apps.ready:  # Celery sets Django up only if it found the settings when the app was made
            django.setup()
        model = apps.get_model("django_celery_beat", "PeriodicTask")
        self._alias = router.db_for_write(model)  # a replica could lag
        self._tasks = model._default_manager.using(self._alias)
        self._changes = apps.get_model("django_celery_beat", "PeriodicTasks")._default_manager.using(
            self._alias
        )
        self.has_zones = getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True)

    def close(self) -> None:
        connections[self._alias].close()

    def last_change(self) -> datetime | None:
        """Return the time that django-celery-beat notes at each change, and `update_changed()` too."""
        found: datetime | None = self._changes.filter(ident=1).values_list("last_update", flat=True).first()
        return found

    def all(self) -> Iterator[Raw]:
        tasks = self._tasks.order_by("id")
        page = self._read(tasks[:_PAGE])
        while page:
            yield from page
            page = self._read(tasks.filter(id__gt=page[-1][0])[:_PAGE]) if len(page) == _PAGE else []

    def with_ids(self, ids: Collection[int]) -> list[Raw]:
        return self._read(self._tasks.filter(id__in=ids)) if ids else []

    def saved_since(self, moment: datetime) -> list[Raw]:
        """Return the latest of the rows that were saved since then. A bulk update leaves no such trace."""
        recent = self._tasks.filter(date_changed__gt=as_django_time(moment)).order_by("-date_changed")
        return self.with_ids([*recent.values_list("id", flat=True)[:500]])

    def disabled_names(self) -> list[str]:
        return [*self._tasks.filter(enabled=False).values_list("name", flat=True)]

    def _read(self, tasks: Any) -> list[Raw]:
        sql, parameters = tasks.values_list(*_COLUMNS).query.get_compiler(self._alias).as_sql()
        with connections[self._alias].cursor() as cursor:
            cursor.execute(sql, parameters)
            return [*cursor.fetchall()]

    def as_record(self, row: Raw) -> Record:
        """Give a row the shape in which the importer reads one."""
        zone = connections[self._alias].timezone  # None without USE_TZ, when the importer takes it for UTC
        record: Record = {kind: {} for kind in KINDS}
        for column, value in zip(_COLUMNS, row, strict=True):
            if isinstance(value, datetime) and value.tzinfo is None:
                value = value.replace(tzinfo=zone)
            kind, _, field = column.rpartition("__")
            if not kind:
                record[field] = value
            elif value is not None:
                record[kind][field] = value
        return record

    def last_runs(self, ids: Collection[int]) -> dict[int, LastRun]:
        found = self._tasks.filter(id__in=ids).values_list("id", "last_run_at", "one_off")
        return {row_id: LastRun(read_time(at), is_one_off) for row_id, at, is_one_off in found}

    def write_runs(self, ids: Collection[int], before: LastRun, planned_at: datetime, count: int) -> None:
        """Add runs to those of the rows whose last run is still `before`, so that none is counted twice.

        An update sends no signal, so nothing reloads.
        """
        at = _as_run_time(planned_at)
        last_run_at = before.at and _as_run_time(before.at)
        tasks = self._tasks.filter(id__in=ids, last_run_at=last_run_at, one_off=before.is_one_off)
        if before.is_one_off:
            # One whose task has already given it a later time is not spent.
            tasks.filter(clocked__clocked_time__gt=at).update(last_run_at=at)
            tasks.update(last_run_at=at, enabled=False, total_run_count=0)
        else:
            tasks.update(last_run_at=at, total_run_count=F("total_run_count") + count)

    def disable_spent(self, ids: Collection[int]) -> None:
        """Disable the one-offs that count a run, as django-celery-beat would at its next tick."""
        spent = self._tasks.filter(id__in=ids, one_off=True, total_run_count__gt=0)
        spent.update(enabled=False, total_run_count=0)


def as_django_time(moment: datetime) -> datetime:
    """Return a time as Django stores its own clock's: without USE_TZ, as the wall time in TIME_ZONE."""
    return moment if settings.USE_TZ or not moment.tzinfo else make_naive(moment, get_default_timezone())


def _as_run_time(moment: datetime) -> datetime:
    """Without USE_TZ, django-celery-beat reads a last run's time as UTC."""
    return moment if settings.USE_TZ else make_naive(moment, timezone.utc)
