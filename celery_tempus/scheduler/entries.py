"""Keeps `Scheduler.schedule` as stock beat does, and turns it into what a beat declares."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from celery import beat

from celery_tempus.broker.publishing.custom_apply_entry import RunningScheduler
from celery_tempus.celery_hooks.beat_classes import changed_methods
from celery_tempus.model.text import as_name
from celery_tempus.sources.beat_schedule import DJANGO_KEYS

# They belong to stock beat's heap and clock, whose work the store does.
NEVER_CALLED = ("adjust", "populate_heap", "reserve", "schedules_equal")
NEVER_CALLED_ON_ENTRIES = ("next", "__next__", "_next_instance")


class AskedThroughScheduler:
    """The schedule of an entry whose class, or whose scheduler, has an `is_due` of its own."""

    def __init__(self, scheduler: beat.Scheduler, entry: beat.ScheduleEntry) -> None:
        self._scheduler = scheduler
        self._entry = entry
        self.schedule = entry.schedule

    def is_due(self, last_run_at: datetime) -> Any:
        self._entry.last_run_at = last_run_at
        return self._scheduler.is_due(self._entry)


class Entries:
    """One scheduler's entries. Those that Celery cannot make a `ScheduleEntry` of are kept as given."""

    def __init__(self, scheduler: beat.Scheduler) -> None:
        self._scheduler = scheduler
        self._from_settings: dict[Any, Any] = {}
        self._as_given: dict[Any, Any] = {}  # such as a cron text, or a broken one, which is refused by name
        self._extras: dict[Any, dict[str, Any]] = {}  # what a `ScheduleEntry` drops, or cannot tell as given
        self._declared: dict[Any, Any] | None = None
        self._by_job: dict[str, beat.ScheduleEntry] = {}
        self.running = RunningScheduler(scheduler, self._by_job)

    def read_settings(self) -> None:
        """Take the entries of `beat_schedule` that are new, or were replaced, since the last call."""
        for key, given in list(self._scheduler.app.conf.beat_schedule.items()):
            if key not in self._from_settings or self._from_settings[key] is not given:
                self._from_settings[key] = given
                self.take(key, given)

    def take(self, key: Any, given: Any) -> None:
        scheduler = self._scheduler
        self._as_given.pop(key, None)
        try:
            fields = {**dict(given), "name": key, "app": scheduler.app}
            is_stock = scheduler.Entry is beat.ScheduleEntry
            extras = {name: fields.pop(name) for name in DJANGO_KEYS if name in fields and is_stock}
            entry = given if isinstance(given, scheduler.Entry) else scheduler.Entry(**fields)
        except Exception:
            scheduler.schedule.pop(key, None)
            self._as_given[key] = given
            return
        entry.app, entry.name = scheduler.app, key
        self._extras.setdefault(key, {}).update(extras)
        if isinstance(given, Mapping):
            self.note_last_run(key, given.get("last_run_at"))
        scheduler.schedule[key] = entry

    def note_last_run(self, key: Any, last_run_at: datetime | None) -> None:
        if last_run_at:
            self._extras.setdefault(key, {})["last_run_at"] = last_run_at

    def note_change(self) -> None:
        self._declared = None

    @property
    def have_changed(self) -> bool:
        """Whether an entry was added, removed or replaced since `to_declare`. Stock beat compares alike."""
        return self._declared is None or self._declared != self._scheduler.schedule

    def to_declare(self) -> dict[Any, Any]:
        """Return the entries in the form of `beat_schedule`."""
        entries = self._declared = dict(self._scheduler.schedule)
        asks_itself = bool(changed_methods(self._scheduler, ["is_due"]))
        declared = dict(self._as_given)
        for key, entry in entries.items():
            declared[key] = entry
            if isinstance(entry, beat.ScheduleEntry):
                fields = {
                    name: getattr(entry, name) for name in ("task", "schedule", "args", "kwargs", "options")
                }
                if asks_itself or changed_methods(entry, ["is_due"]):
                    fields["schedule"] = AskedThroughScheduler(self._scheduler, entry)
                declared[key] = {**fields, **self._extras.get(key, {})}
                self._by_job[as_name(str(key))] = entry
        return declared

    def unused_overrides(self) -> list[str]:
        """Name the methods that the app has overridden or patched, and that Tempus never calls."""
        examples = {type(entry): entry for entry in self._by_job.values()}.values()
        checks = [(self._scheduler, NEVER_CALLED), *((entry, NEVER_CALLED_ON_ENTRIES) for entry in examples)]
        return sorted(
            {
                f"{type(value).__name__}.{name}"
                for value, names in checks
                for name in changed_methods(value, names)
            }
        )
