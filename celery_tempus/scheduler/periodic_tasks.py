"""Has a beat follow django-celery-beat's periodic tasks, on a thread of its own. It needs Django."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from django.db import Error

from celery_tempus.context import Context
from celery_tempus.db import store_info
from celery_tempus.db.transaction import chunks
from celery_tempus.engine.cluster import replicas
from celery_tempus.engine.jobs import periodic_tasks
from celery_tempus.errors import StoreError, StoreUnavailable
from celery_tempus.model.text import as_name, describe_error
from celery_tempus.outage_log import Outage
from celery_tempus.scheduler.membership import Membership
from celery_tempus.sources.importers.import_batch import CLEANUP
from celery_tempus.sources.periodic_tasks.rows import Rows, as_django_time, id_and_name
from celery_tempus.sources.periodic_tasks.source import PeriodicTaskSource

T = TypeVar("T")
logger = logging.getLogger("celery_tempus")

_POLL = 0.25
_BETWEEN_TRANSACTIONS = 0.02  # SQLite keeps no queue of writers, so the others need a gap
_CHECK_EVERY = 1.0
_REPORT_EVERY = 5.0
_COMPARE_ALL_EVERY = 300.0  # as django-celery-beat does
_MOST_NAMED = 1_000
_STOP_TIMEOUT = 5
_LONGEST_CATCH_UP = 60  # if Django's database hangs, the other jobs must still fire
_IGNORED = (
    "The periodic task {name!r} was changed in django-celery-beat, which has no effect, since this store has "
    "moved out of it. Change the job instead and delete the periodic task, or set tempus_periodic_tasks."
)


class _Timer:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due = 0.0

    def is_up(self) -> bool:
        """Whether its time has passed since it was last up."""
        if is_up := time.monotonic() >= self._due:
            self._due = time.monotonic() + self._seconds
        return is_up


class PeriodicTaskFollower:
    """Every beat applies the rows' changes, so none waits for an election. The leader writes runs back."""

    def __init__(self, context: Context, membership: Membership, is_leader: Callable[[], bool]) -> None:
        self._context = context
        self._store = context.store
        self._membership = membership
        self._is_leader = is_leader
        self._rows = Rows()
        self._source: PeriodicTaskSource | None = None  # while the rows are a source
        self._started_at: float | None = None
        self._caught_up = threading.Event()
        self._is_stopped = threading.Event()
        self._working = threading.Lock()
        self._outage = Outage("Reading django-celery-beat's tables", "Their jobs stay as they were.")
        self._check, self._report, self._compare = map(
            _Timer, (_CHECK_EVERY, _REPORT_EVERY, _COMPARE_ALL_EVERY)
        )
        self._reload_count: int | None = None
        self._must_compare = True
        self._is_released = False
        self._left_at: datetime | None = None  # unless a setting says that the rows are to be ignored
        self._ignored: dict[str, str] = {}
        self._ignored_as_of: object = None
        self._reported: dict[str, str] = {}

    def is_caught_up(self) -> bool:
        """Start following, and say whether beat may schedule yet. Beat checks in between two calls.

        It waits for the first comparison, or a row that was disabled while beat was down could still fire.
        """
        if self._started_at is None:
            self._started_at = time.monotonic()
            threading.Thread(target=self._run, name="tempus-periodic-tasks", daemon=True).start()
        return time.monotonic() - self._started_at > _LONGEST_CATCH_UP or self._caught_up.wait(_POLL)

    def stop(self) -> None:
        """Write the last runs back, so that django-celery-beat would not repeat them."""
        self._is_stopped.set()
        if self._working.acquire(timeout=_STOP_TIMEOUT):
            try:
                if source := self._source:
                    # On a new thread: this one may be in a signal handler, or in a caller's transaction.
                    thread = threading.Thread(target=self._write_last_runs, args=(source,), daemon=True)
                    thread.start()
                    thread.join(_STOP_TIMEOUT)
            finally:
                self._working.release()

    def _write_last_runs(self, source: PeriodicTaskSource) -> None:
        with suppress(StoreError):
            self._attempt(source.write_back.of_all)
        self._rows.close()

    def _run(self) -> None:
        self._context.app.set_current()
        pause = 0.0
        while not self._is_stopped.wait(pause):
            pause = _CHECK_EVERY
            with self._working, suppress(StoreUnavailable):  # the scheduling loop reports it
                if not self._caught_up.is_set():
                    self._attempt(self._catch_up)
                    self._caught_up.set()
                    pause = 0
                elif self._membership.is_member:
                    pause = self._attempt(self._step) or pause
        self._rows.close()

    def _attempt(self, work: Callable[[], T]) -> T | None:
        try:
            result = work()
        except StoreUnavailable:
            raise
        except Exception as error:
            self._rows.close()
            message = f"The periodic tasks of django-celery-beat cannot be followed: {describe_error(error)}"
            self._outage.report(message, unexpected=not isinstance(error, (Error, StoreError)))
            self._note({"": message})
            return None
        self._outage.end()
        return result

    def _catch_up(self) -> None:
        self._check_state()
        if self._source:
            self._source.compare_all()
            self._source.apply_to_stored_jobs()
            self._compare.is_up()
            self._must_compare = False

    def _step(self) -> float:
        """Returns the seconds until the next step."""
        is_time_to_check = self._check.is_up()
        if is_time_to_check:
            self._check_state()
        source = self._source
        if source is None:
            self._look_for_ignored()
            return _CHECK_EVERY
        self._must_compare |= self._compare.is_up()
        if self._must_compare:
            source.compare_all()
            source.apply_soon(source.write_back.of_all())
            self._must_compare = False
        elif is_time_to_check and self._is_leader():
            source.apply_soon(source.write_back.of_recent_runs())
        source.look_for_changes()
        went_through = source.apply_some()
        self._note(source.refused)
        return _BETWEEN_TRANSACTIONS if source.has_waiting and went_through else _POLL

    def _check_state(self) -> None:
        """Find out whether the rows are a source, and whether `jobs reload` was asked for."""
        state, setting = self._store.read(store_info.read), self._context.settings.periodic_tasks
        self._must_compare |= self._reload_count != state.reload_count
        self._reload_count = state.reload_count
        if setting or (setting is None and state.left_periodic_tasks_at is None):
            if self._source is None:
                logger.info("The periodic tasks of django-celery-beat are a source of jobs.")
                self._source = PeriodicTaskSource(self._context, self._rows)
            return
        self._source = None
        if not self._is_released:
            if released := self._store.write(periodic_tasks.release):
                logger.warning(
                    "%d jobs no longer follow their periodic tasks, and go on as they are.", released
                )
            self._is_released = True
        self._left_at = state.left_periodic_tasks_at if setting is None else None

    def _look_for_ignored(self) -> None:
        try:
            if self._left_at:
                self._find_ignored(self._left_at)
        except Error as error:  # whoever has moved out may drop the tables, or keep beat from that database
            self._rows.close()
            logger.debug("django-celery-beat's tables cannot be read: %s", describe_error(error))
            self._ignored, self._ignored_as_of = {}, None
        self._note(self._ignored)

    def _find_ignored(self, left_at: datetime) -> None:
        """Name the rows that were changed after the team had moved out, by someone who expects an effect."""
        last_change = self._rows.last_change()
        as_of = last_change, left_at, self._ignored and time.monotonic() // _REPORT_EVERY
        if as_of == self._ignored_as_of:
            return
        names = {as_name(id_and_name(row)[1]) for row in self._rows.saved_since(left_at)}
        if last_change and last_change > as_django_time(left_at):
            for disabled in chunks(map(as_name, self._rows.disabled_names()), 500):
                names.update(self._store.read(periodic_tasks.firing, disabled))
        ignored = {name: _IGNORED.format(name=name) for name in sorted(names - {CLEANUP})[:_MOST_NAMED]}
        for name in ignored.keys() - self._ignored.keys():
            logger.error("%s", ignored[name])
        self._ignored, self._ignored_as_of = ignored, as_of

    def _note(self, problems: dict[str, str]) -> None:
        """Record the problems for `status`. It is done repeatedly, since joining again loses them."""
        shown = dict(sorted(problems.items())[:_MOST_NAMED])
        if shown != self._reported or (shown and self._report.is_up()):
            with suppress(StoreError):
                self._store.autocommit(replicas.note_row_problems, self._membership.me, shown)
                self._reported = shown
