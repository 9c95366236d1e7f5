"""The attempt that this thread or greenlet is running, and what its body has done so far."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, SupportsFloat

from celery_tempus.db.transaction import Row
from celery_tempus.engine.runs import runs
from celery_tempus.model.outcome import Outcome, Replacement
from celery_tempus.model.progress import Progress, as_amount
from celery_tempus.model.run import Run
from celery_tempus.worker.output_buffer import OutputBuffer

if TYPE_CHECKING:
    from celery_tempus.db.clock import Clock


@dataclass(slots=True)
class Running:
    """An attempt in progress: its row, and how its body has ended so far."""

    row: Row
    clock: Clock
    output: OutputBuffer
    trace_json: str | None = None  # that of its span, for the runs that follow it
    has_entered_body: bool = False
    outcome: Outcome | None = None  # of the body alone
    has_called_retry: bool = False
    retry: Outcome | None = None  # what `self.retry()` asked for
    replacement: Replacement | None = None  # and what `self.replace()` did


running: ContextVar[Running | None] = ContextVar("celery_tempus.running", default=None)


def current_run() -> Run | None:
    """Return the run that the calling task is executing, as it was when this attempt started.

    Returns None if the call is no run, as with the `.delay()` of a plain task.
    """
    attempt = running.get()
    return runs.as_run(attempt.row) if attempt else None


def report_progress(
    done: SupportsFloat, total: SupportsFloat | None = None, message: str | None = None
) -> None:
    """Say how far the calling task has got. Call it as often as you like; outside a run it does nothing."""
    if attempt := running.get():
        amounts = as_amount("done", done), None if total is None else as_amount("total", total)
        attempt.output.set_progress(Progress(*amounts, None if message is None else str(message)))
