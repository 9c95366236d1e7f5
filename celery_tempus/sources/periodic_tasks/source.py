"""Keeps the stored jobs in line with the periodic tasks."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import islice

from celery_tempus.context import Context
from celery_tempus.db.transaction import chunks
from celery_tempus.engine.jobs import imported_last_runs, jobs, periodic_tasks
from celery_tempus.engine.jobs.periodic_tasks import PeriodicTask
from celery_tempus.model.text import as_name, digest
from celery_tempus.sources.importers.django_beat import read_time
from celery_tempus.sources.importers.import_batch import ImportBatch
from celery_tempus.sources.periodic_tasks import rows
from celery_tempus.sources.periodic_tasks.conversion import convert
from celery_tempus.sources.periodic_tasks.rows import Raw, Rows
from celery_tempus.sources.periodic_tasks.write_back import WriteBack

logger = logging.getLogger("celery_tempus")

_PER_TRANSACTION = 100
_PAGE = 5_000
_SAVED_JUST_BEFORE = timedelta(seconds=5)  # a row's time is taken before the change is noted


class PeriodicTaskSource:
    """Finds the rows that differ from their jobs, and applies them a few at a time, by the jobs' names."""

    def __init__(self, context: Context, table: Rows) -> None:
        self.refused: dict[str, str] = {}
        self._context = context
        self._store = context.store
        self._rows = table
        self._zone = context.zone
        self._ids: dict[str, int] = {}
        self._seen: dict[int, tuple[str, int]] = {}  # by a row's id: its name and the hash of its definition
        self._waiting: dict[str, None] = {}  # names to apply, the last one first
        self._last_change: datetime | None = None
        self.write_back = WriteBack(self._store, table, self._ids)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def compare_all(self) -> None:
        """Compare every row with its job. That finds an edit of the job, and a change that nobody noted."""
        last_change = self._rows.last_change()
        digests: dict[str, str | None] = {}  # read first, so that another beat's new job has its row below
        while page := self._store.read(periodic_tasks.linked, next(reversed(digests), ""), _PAGE):
            digests.update((name, declared) for name, declared in page)
        present = set()
        for row in self._rows.all():
            present.add(row[0])
            name, _ = self._note(row)
            if digests.pop(name, None) != self._digest(row):
                self.apply_soon([name])
        self.apply_soon([*self.refused, *digests])
        self._queue_gone(present)
        self._last_change = last_change

    def look_for_changes(self) -> None:
        """Compare the rows with what they were, if django-celery-beat has noted a change."""
        last_change = self._rows.last_change()
        if last_change == self._last_change:
            return
        if self._last_change and len(self._seen) > _PAGE:  # then a saved row need not wait for all the others
            self._queue_changed(self._rows.saved_since(self._last_change - _SAVED_JUST_BEFORE))
            self.apply_some()
        self._queue_gone(self._queue_changed(self._rows.all()))
        self._last_change = last_change

    def _queue_changed(self, found: Iterable[Raw]) -> set[int]:
        """Queue the rows that are new or have changed. Returns the ids of all."""
        present = set()
        for row in found:
            present.add(row[0])
            before = self._seen.get(row[0])
            if before is None or before[1] != hash(rows.definition(row)):
                self.apply_soon(filter(None, self._note(row)))
        return present

    def _queue_gone(self, present: set[int]) -> None:
        self.apply_soon([self._seen.pop(row_id)[0] for row_id in self._seen.keys() - present])

    def _note(self, row: Raw) -> tuple[str, str | None]:
        """Remember a row. Returns its name and, if it has been renamed, the one before."""
        row_id, given = rows.id_and_name(row)
        name, before = as_name(given), self._seen.get(row_id)
        self._seen[row_id], self._ids[name] = (name, hash(rows.definition(row))), row_id
        return name, before[0] if before and before[0] != name else None

    def _digest(self, row: Raw) -> str:
        return digest(repr((rows.definition(row), self._zone, self._rows.has_zones)))

    def apply_soon(self, names: Iterable[str]) -> None:
        for name in names:
            self._waiting.pop(name, None)
            self._waiting[name] = None

    def apply_some(self) -> bool:
        """Apply the latest of the changes that wait. Returns whether all of those went through."""
        names = [*islice(reversed(self._waiting), _PER_TRANSACTION)]
        return not names or self._apply(names)

    def apply_to_stored_jobs(self) -> None:
        """Apply what concerns jobs that exist, and leave the making of new ones for later."""
        last_run_at = self._pass_over_runs_of_others()
        self.apply_soon(last_run_at)
        for names in chunks([*self._waiting], 1_000):
            for stored in chunks(self._store.read(jobs.by_name, names), _PER_TRANSACTION):
                self._apply(stored, carries_over=True)
                if behind := {name: last_run_at[name] for name in stored if name in last_run_at}:
                    self._store.write(imported_last_runs.make_up_latest, behind)

    def _pass_over_runs_of_others(self) -> dict[str, datetime]:
        """Keep jobs from catching up on what django-celery-beat ran while this scheduler was stopped."""
        passed: dict[str, datetime] = {}
        overdue = self._store.read(periodic_tasks.overdue)
        for chunk in chunks((job for job in overdue if job.name in self._ids), 500):
            shown = self._rows.last_runs([self._ids[job.name] for job in chunk])
            ran = {}
            for job in chunk:
                last = shown.get(self._ids[job.name])
                if last and last.at and last.at >= job.next_run_at and not last.is_one_off:
                    ran[job.name] = last.at
            if ran:
                passed.update(self._store.write(imported_last_runs.pass_over, ran))
        return passed

    def _apply(self, names: list[str], carries_over: bool = False) -> bool:
        store = self._store
        store.write(periodic_tasks.link, [name for name in names if name in self._ids])
        self.write_back.of_jobs(names)  # first, since a row's last run decides when its job is next due
        stored = store.read(jobs.by_name, names)
        found = self._read(names)
        batch, zone = ImportBatch(self._context), None if self._rows.has_zones else self._zone
        tasks: dict[str, PeriodicTask | None] = dict.fromkeys(names)
        last_run_at = {}
        for name, row in found.items():
            record = self._rows.as_record(row)
            if periodic_tasks.is_defined_elsewhere(stored.get(name)):
                tasks[name] = PeriodicTask(bool(record["enabled"]), is_one_off=False)
                if carries_over and not stored[name].in_code and (at := read_time(record["last_run_at"])):
                    last_run_at[name] = at
            else:
                tasks[name] = convert(batch, record, self._digest(row), zone)
        versions = {name: periodic_tasks.version(stored.get(name)) for name in names}
        outdated, refused = store.write(periodic_tasks.apply, tasks, versions, self._zone)
        if last_run_at:
            store.write(imported_last_runs.count_from, last_run_at)
        for name in set(names) - set(outdated):
            del self._waiting[name]
            self._note_outcome(name, tasks[name], refused.get(name))
        return not outdated

    def _read(self, names: list[str]) -> dict[str, Raw]:
        """Read these jobs' rows as they are now."""
        ids = [self._ids[name] for name in names if name in self._ids]
        found = self._rows.with_ids(ids)
        records = map(self._rows.as_record, found)
        if spent := [task["id"] for task in records if task["one_off"] and task["total_run_count"]]:
            self._rows.disable_spent(spent)
            found = self._rows.with_ids(ids)
        wanted = {as_name(rows.id_and_name(row)[1]): row for row in found}
        wanted = {name: row for name, row in wanted.items() if name in names}
        for row in wanted.values():
            self._note(row)
        return wanted

    def _note_outcome(self, name: str, task: PeriodicTask | None, refusal: str | None) -> None:
        if task is None:
            self._ids.pop(name, None)
        if task and task.is_enabled and (error := task.error or refusal):
            if self.refused.get(name) != error:
                logger.error("%s", error)
            self.refused[name] = error
        else:
            self.refused.pop(name, None)
