"""Where `beat_schedule` entries left off, from the file that stock beat keeps."""

from __future__ import annotations

import logging
import os
import shelve
import shutil
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from tempfile import TemporaryDirectory

from celery.schedules import crontab, schedule, solar

from celery_tempus.context import Context
from celery_tempus.db.transaction import chunks
from celery_tempus.engine.jobs import imported_last_runs
from celery_tempus.model.text import as_name, describe_error
from celery_tempus.schedules import Every, get_zone, to_utc

logger = logging.getLogger("celery_tempus")

_LONGEST_SWITCH = timedelta(hours=1)
_SUFFIXES = ("", ".db", ".dat", ".dir", ".pag", "-wal")  # each kind of dbm has its own


class StockBeatLastRuns:
    """Lets entries continue from their last run under stock beat, when they first become jobs."""

    def __init__(self, context: Context, file: str | None) -> None:
        self._context = context
        self._file = file
        self._intervals: set[str] = set()
        self._calendars: set[str] = set()
        self._given: dict[str, datetime] = {}
        self._to_carry_over: set[str] = set()  # kept, because the store may fail after it has created a job

    def consider(self, name: str, when: object, last_run_at: object = None) -> None:
        """Remember an entry if its kind of schedule depends on its last run, or if it gives one itself."""
        if isinstance(last_run_at, datetime):
            self._given[name] = to_utc(last_run_at, get_zone("UTC"))
        if self._file and isinstance(when, (int, float, timedelta, schedule, Every)):
            self._intervals.add(name)
        elif self._file and isinstance(when, (crontab, solar)):
            self._calendars.add(name)

    def carry_over(self, created: Iterable[str]) -> None:
        """Schedule newly created jobs from their last runs. Only once, so one that returns starts afresh."""
        self._to_carry_over.update(
            (self._intervals | self._calendars).union(self._given).intersection(created)
        )
        last = {**self._given, **self._counted_from()} if self._to_carry_over else {}
        moved = sum(
            self._context.store.write(imported_last_runs.count_from, {name: last[name] for name in names})
            for names in chunks(sorted(self._to_carry_over & last.keys()), 500)
        )
        if moved:
            logger.info("Entries that go on from their last run in %s: %d.", self._file or "the code", moved)
        self._intervals.clear()
        self._calendars.clear()
        self._given.clear()
        self._to_carry_over.clear()

    def _counted_from(self) -> dict[str, datetime]:
        last = read_last_runs(self._file) if self._file else {}
        if not last:
            return {}
        written = datetime.fromtimestamp(max(map(os.path.getmtime, _parts(str(self._file)))), timezone.utc)
        # A forgotten file must not make every crontab fire at once.
        is_switch = self._context.store.now() - written < _LONGEST_SWITCH
        return {
            **{name: last[name] for name in self._intervals & last.keys()},
            **{name: max(last[name], written) for name in self._calendars & last.keys() if is_switch},
        }


def _parts(file: str) -> list[str]:
    return [file + suffix for suffix in _SUFFIXES if os.path.isfile(file + suffix)]


def read_last_runs(file: str) -> dict[str, datetime]:
    """Read each entry's last run from the file. Empty if the file is missing or damaged."""
    if not (parts := _parts(file)):
        return {}
    try:
        # Some kinds of dbm lock a file, or write beside it, even to read it.
        with TemporaryDirectory() as folder:
            copy = os.path.join(folder, "schedule")
            for part in parts:
                shutil.copyfile(part, copy + part.removeprefix(file))
            with shelve.open(copy, "r") as shelf:
                entries = shelf["entries"]
        utc = get_zone("UTC")
        return {as_name(str(key)): to_utc(entry.last_run_at, utc) for key, entry in entries.items()}
    except Exception as error:
        logger.warning(
            "Stock beat's file %s cannot be read, so intervals count from now: %s",
            file,
            describe_error(error),
        )
        return {}
