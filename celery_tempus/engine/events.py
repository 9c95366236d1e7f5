"""Turns committed changes into signals for users' own code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from celery_tempus import signals
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import AfterCommit, chunks
from celery_tempus.engine.runs import runs
from celery_tempus.model.run import DEAD

_RUN_SIGNALS = {
    "running": signals.run_started,
    "succeeded": signals.run_succeeded,
    "retrying": signals.run_retrying,
    "skipped": signals.run_skipped,
    "missed": signals.run_missed,
    "cancelled": signals.run_cancelled,
    **dict.fromkeys(DEAD, signals.run_dead),
}

RunEvents = Sequence[tuple[str, str]]  # as in `AfterCommit.runs`

_withheld: ContextVar[list[tuple[str, str]] | None] = ContextVar("celery_tempus.withheld", default=None)


@contextmanager
def withholding_run_signals() -> Iterator[RunEvents]:
    """Collect the events of this thread's writes, for another process to pass to `signal_runs`."""
    events: list[tuple[str, str]] = []
    token = _withheld.set(events)
    try:
        yield events
    finally:
        _withheld.reset(token)


def has_run_receivers() -> bool:
    return any(signal.receivers for signal in _RUN_SIGNALS.values())


def send_signals(store: Store, after_commit: AfterCommit) -> None:
    if signals.job_changed.receivers:
        for name, change in after_commit.jobs:
            signals.job_changed.send(sender=name, name=name, change=change)
    if (withheld := _withheld.get()) is None:
        signal_runs(store, after_commit.runs)
    else:
        withheld += after_commit.runs


def signal_runs(store: Store, events: RunEvents) -> None:
    """Send the signal of each event. A run is read back only if someone is listening."""
    for heard in chunks((run_id, event) for run_id, event in events if _RUN_SIGNALS[event].receivers):
        found = {run.id: run for run in store.read(runs.get_many, {run_id for run_id, _ in heard})}
        for run_id, event in heard:
            # A step that fails is no dead letter. Its workflow is.
            if (run := found.get(run_id)) and not (run.workflow_id and event in DEAD):
                _RUN_SIGNALS[event].send(sender=run.job or run.task, run=run)
