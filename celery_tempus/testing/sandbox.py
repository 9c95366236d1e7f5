"""`Sandbox(app)`: the app on an in-memory store and a manual clock, for the length of a `with` block."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from celery import Celery

from celery_tempus.broker import result_backend
from celery_tempus.celery_hooks import sandboxing
from celery_tempus.context import Context
from celery_tempus.db.transaction import AfterCommit, chunks
from celery_tempus.engine.events import send_signals
from celery_tempus.engine.runs import runs
from celery_tempus.errors import InvalidInput
from celery_tempus.model.run import Run
from celery_tempus.schedules import get_zone, parse_duration, parse_instant, to_utc
from celery_tempus.settings import read_settings
from celery_tempus.testing import isolation
from celery_tempus.testing.beat import Beat
from celery_tempus.testing.broker import Broker
from celery_tempus.testing.embedded_worker import EmbeddedWorker
from celery_tempus.testing.inline_worker import InlineWorker
from celery_tempus.testing.store import ManualClock, open_store

Duration = timedelta | float | str
Instant = datetime | str

_START = "2030-01-01T00:00:00"
_MOST_STEPS = 10_000  # so that a test which could never end fails instead


class Sandbox:
    """Runs an app's jobs in a test, on a store in memory and a clock that the test moves.

    Use it as `with Sandbox(app) as sandbox:`. The clock begins at `start`, which is in the app's zone if it
    has none. `database_url` names a test database to use in place of memory.
    """

    def __init__(self, app: Celery, start: Instant | None = None, database_url: str | None = None) -> None:
        self.app = app
        self._context = Context.of(app)
        self._start = start or _START
        self._database_url = database_url
        self._stack: ExitStack | None = None
        self._touched: list[str] = []

    def __enter__(self) -> Sandbox:
        if self._stack is not None:
            raise RuntimeError("This sandbox is already open.")
        with ExitStack() as stack:
            self._open(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        stack, self._stack = self._stack, None
        if stack is not None:
            stack.close()

    @property
    def now(self) -> datetime:
        """The time on the sandbox's clock, in UTC."""
        if self._stack is None:
            raise RuntimeError("The sandbox is not open. Use it as `with Sandbox(app) as sandbox:`.")
        return self._clock.now()

    def advance(self, by: Duration | None = None, *, to: Instant | None = None) -> list[Run]:
        """Move the clock `by` a duration or `to` a time, and run all that falls due on the way.

        With no argument, it runs what is due now. Returns the runs that started or ended meanwhile, in that
        order, as they now stand.
        """
        end, mark = self._target(by, to), len(self._touched)
        self._beat.declare()
        self._run_due()
        while (instant := self._next_instant()) and instant <= end:
            self._clock.move_to(instant)
            self._run_due()
        self._clock.move_to(end)
        touched = list(dict.fromkeys(self._touched[mark:]))
        found = {run.id: run for ids in chunks(touched, 500) for run in self._store.read(runs.get_many, ids)}
        return [found[run_id] for run_id in touched if run_id in found]

    def downtime(self, by: Duration | None = None, *, to: Instant | None = None) -> list[Run]:
        """Let time pass with beat and the workers stopped, then start them, so that `catch_up` applies."""
        end = self._target(by, to)
        self._beat.declare()
        self._clock.move_to(end)
        self._beat.uptime.interrupt()
        return self.advance()

    def _open(self, stack: ExitStack) -> None:
        app = self.app
        self._clock = ManualClock(self._instant(self._start))
        self._broker = Broker(self._clock)
        self._store = open_store(stack, read_settings(app), self._clock, self._database_url)
        self._store.tracks_every_queue = True
        self._store.listeners += [self._on_commit, partial(send_signals, self._store)]
        stack.enter_context(self._context.using(self._store))
        sandboxing.make_current(stack, app)
        isolation.use_clock(stack, app, self._clock)
        sandboxing.use_broker(stack, app, self._broker.connect)
        app.loader.import_default_modules()
        app.finalize()
        isolation.use_memory_backend(stack, app, self._wait)
        isolation.hurry_handles(stack, self._context, self._wait)
        self._inline = InlineWorker(self._context, self._broker)
        self._embedded = EmbeddedWorker(stack, self._context, self._broker)
        self._beat = Beat(self._context)
        self._beat.declare()

    def _on_commit(self, after_commit: AfterCommit) -> None:
        self._touched += [run_id for run_id, _ in after_commit.runs]
        if after_commit.for_result_backend:
            # Not on a thread, as beat does it: that could outlive the test and reach the real backend.
            result_backend.tell_backend_now(self.app, self._store, after_commit.for_result_backend)

    def _instant(self, given: Instant) -> datetime:
        return to_utc(parse_instant(given), get_zone(self._context.zone))

    def _target(self, by: Duration | None, to: Instant | None) -> datetime:
        now = self.now
        if by is not None and to is not None:
            raise InvalidInput("Give a duration or `to`, not both.")
        end = now + parse_duration(by or 0) if to is None else self._instant(to)
        if end < now:
            raise InvalidInput(f"The clock is at {now.isoformat()} and cannot go back to {end.isoformat()}.")
        return end

    def _next_instant(self) -> datetime | None:
        times = (*self._beat.next_times(), self._beat.next_deadline(), self._broker.next_eta())
        return min(filter(None, times), default=None)

    def _run_due(self) -> None:
        for _ in range(_MOST_STEPS):
            if self._embedded.is_running:
                self._embedded.wait_until_idle()
            elif self._inline.work():
                continue
            if not self._beat.step():
                self._beat.check_deadlines()
                return
        raise RuntimeError(
            f"{_MOST_STEPS} steps were taken at {self.now.isoformat()} and more is due. "
            "Does a task send or retry itself without a delay?"
        )

    def _wait(self, is_over: Callable[[], bool], timeout: float | None) -> bool:
        if is_over():
            return True
        end = None if timeout is None else self.now + timedelta(seconds=timeout)
        self._beat.declare()
        for _ in range(_MOST_STEPS):
            self._run_due()
            instant = self._next_instant()
            if is_over() or instant is None or (end and instant > end):
                break
            self._clock.move_to(instant)
        if end and not is_over():
            self._clock.move_to(end)
        return is_over()
