"""The class that `celery beat -S` names."""

from __future__ import annotations

import gc
import logging
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from celery import Celery, beat

from celery_tempus.broker.publishing import custom_apply_entry
from celery_tempus.context import Context
from celery_tempus.errors import TempusError
from celery_tempus.scheduler.entries import Entries
from celery_tempus.scheduler.replica import Replica
from celery_tempus.settings import app_zone
from celery_tempus.sources.declarations import Declarations

logger = logging.getLogger("celery_tempus")

_STOP_TIMEOUT = 10
_BRIEFEST_SLEEP = 1e-6


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    """The beat scheduler. Each tick waits until there may be work, then steps a `Replica` once.

    Beat stops by raising SystemExit wherever its thread happens to be. The step therefore runs on another
    thread, where a stop cannot come between a publish and its record.
    """

    def __init__(self, app: Celery, *args: Any, **kwargs: Any) -> None:
        self._replica: Replica | None = None
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._pause = 0.0
        self._stepping = threading.Lock()
        self._is_closed = False
        self._stock_file = kwargs.get("schedule_filename") or app.conf.beat_schedule_filename
        self._executor = ThreadPoolExecutor(1, "tempus-scheduler", initializer=app.set_current)
        self.entries = Entries(self)
        super().__init__(app, *args, **kwargs)

    def setup_schedule(self) -> None:
        if "celery.backend_cleanup" not in self.app.conf.beat_schedule:
            self.install_default_entries(self.schedule)
        self.entries.read_settings()

    def add(self, **kwargs: Any) -> Any:
        self.entries.note_last_run(kwargs.get("name"), kwargs.get("last_run_at"))
        return super().add(**kwargs)

    def update_from_dict(self, dict_: Mapping[Any, Any]) -> None:
        for key, given in dict_.items():
            self.entries.take(key, given)

    def merge_inplace(self, b: Mapping[Any, Any]) -> None:
        super().merge_inplace(b)
        self.entries.note_change()  # it changes entries in place, which no comparison shows

    def apply_async(self, *args: Any, **kwargs: Any) -> Any:
        return custom_apply_entry.observed(partial(super().apply_async, *args, **kwargs))

    @property
    def info(self) -> str:
        try:
            app_zone(self.app)
            return f"    . db -> {Context.of(self.app).store}"
        except TempusError as error:
            raise SystemExit(f"celery_tempus: {error}") from None

    def tick(self, *args: Any, **kwargs: Any) -> float:
        # Beat's own sleep cannot be woken, so the wait is here and beat is told not to sleep.
        with suppress(Empty):
            self._wakes.get(timeout=min(self._pause, self.max_interval))
        while not self._wakes.empty():
            self._wakes.get_nowait()
        self._pause = self._executor.submit(self._step).result()
        return _BRIEFEST_SLEEP if self.should_sync() else 0  # beat calls `sync` only after a sleep

    def _step(self) -> float:
        with self._stepping:
            if self._is_closed:
                return 1
            if self._replica is None:
                context = Context.of(self.app)
                self.entries.read_settings()  # receivers of `beat_init` add some, as Cronitor's does
                entries, running = self.entries.to_declare(), self.entries.running
                for name in self.entries.unused_overrides():
                    logger.error("%s is overridden, but Tempus never calls it.", name)
                declarations = Declarations(context, entries, self.max_interval, self._stock_file, running)
                self._replica = Replica(context, declarations)
                _tune_interpreter()
                self._replica.start(wake=lambda: self._wakes.put(None))
            elif self.entries.have_changed:
                self._replica.declare(self.entries.to_declare())
            return self._replica.step()

    def close(self) -> None:
        """Let the current step end, and leave the cluster. Beat calls it twice, first in a signal handler."""
        self._is_closed = True
        if self._stepping.acquire(timeout=_STOP_TIMEOUT):
            try:
                replica, self._replica = self._replica, None
                if replica:
                    replica.close()
            finally:
                self._stepping.release()
        super().close()


def _tune_interpreter() -> None:
    # A full collection of what start-up has loaded would pause beat for longer than a run may be late.
    gc.freeze()
    # A thread that is back from the database otherwise waits 5 ms for the publishing one, on every call.
    sys.setswitchinterval(0.0005)
