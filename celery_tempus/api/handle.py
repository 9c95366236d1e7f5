"""Waiting for a run that was asked for."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from celery_tempus.api.runs import Runs
from celery_tempus.context import Context
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.runs import runs
from celery_tempus.errors import Conflict, NotFound, RunFailed, StoreUnavailable
from celery_tempus.model.run import UNFINISHED, Answer, Run
from celery_tempus.schedules import parse_duration

_WAITING_FOR = {
    "pending": "It is pending: it waits for its time, its turn or its steps, or no beat is running.",
    "queued": "It is queued on {queue!r}, and no worker has started it.",
    "sent": "It was sent to {queue!r}, and no worker with Tempus(app) has received it.",
}


class Handle:
    """A run's id, with ways to wait for it or cancel it. It is to a run what `AsyncResult` is to a task."""

    def __init__(self, context: Context, run_id: str) -> None:
        self.id = run_id
        self._context = context
        self._runs = Runs(context)

    def __repr__(self) -> str:
        return f"Handle({self.id!r})"

    def cancel(self, session: Any = None) -> Answer:
        """Cancel the run if it waits, or ask it to stop if it is running."""
        return self._runs.cancel(self.id, session=session)

    def wait(self, timeout: float | timedelta | str | None = None) -> Any:
        """Wait until the run ends, and return its result.

        Raises `RunFailed` if it ends without succeeding, and `TimeoutError` if it has not ended within
        `timeout`.
        """
        if self._context.store.outer.is_open:
            raise inside_transaction(self.id)
        return result_of(self._await_ending(seconds_of(timeout)))

    def _await_ending(self, timeout: float | None) -> Run:
        return wait_for_end(self.id, lambda run_id: self._context.store.read(_look_at, run_id), timeout)


def _look_at(tx: Tx, run_id: str) -> Run | None:
    """Read a run. Its place in a limit's line is left out, which in a long line takes time to count."""
    row = runs.find(tx, run_id)
    if row is None:
        return None
    return runs.as_run(row) if row.state == "pending" else runs.with_attempts(tx, [row])[0]


def inside_transaction(run_id: str) -> Conflict:
    return Conflict(
        f"Run {run_id} cannot be waited for inside a transaction: what was submitted in one starts only "
        "after the commit. Wait after the atomic block."
    )


def seconds_of(timeout: float | timedelta | str | None) -> float | None:
    return None if timeout is None else parse_duration(timeout).total_seconds()


def result_of(run: Run) -> Any:
    if run.state != "succeeded":
        raise RunFailed(f"Run {run.id} ended {run.state}: {run.error or run.reason}", run)
    return run.result


def why_unfinished(run: Any) -> str | None:
    """Say what a run, or its row, is still at. None if it has ended."""
    # A Tempus worker may yet claim a run that was only sent.
    if run.state not in UNFINISHED and (run.state != "sent" or run.started_at):
        return None
    if getattr(run, "has_steps", False) and run.reason:  # it names a queue that has no worker
        return str(run.reason)
    return _WAITING_FOR.get(run.state, "It is {state}.").format(state=run.state, queue=run.queue)


def no_such_run(run_id: str) -> NotFound:
    return NotFound(f"There is no run {run_id}. Was the transaction that made it committed?")


def timed_out(run_id: str, timeout: float | None, status: str | None) -> TimeoutError:
    return TimeoutError(f"Run {run_id} did not end within {timeout:g} s. {status}")


def wait_for_end(run_id: str, read: Callable[[str], Run | None], timeout: float | None) -> Run:
    """Poll a run until it has ended, also through an outage of the store. Raises TimeoutError."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    pause = 0.01
    status: str | None
    while True:
        try:
            run = read(run_id)
        except StoreUnavailable as error:
            status = str(error)
        else:
            if run is None:
                raise no_such_run(run_id)
            if (status := why_unfinished(run)) is None:
                return run
        left = deadline - time.monotonic()
        if left <= 0:
            raise timed_out(run_id, timeout, status)
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, 0.5)
