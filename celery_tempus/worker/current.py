"""The attempt that this thread or greenlet is running, and what its body has done so far."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from celery_tempus.db.transaction import Row
from celery_tempus.engine.runs import runs
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run import Run

if TYPE_CHECKING:
    from celery_tempus.db.clock import Clock


@dataclass(slots=True)
class Running:
    """An attempt in progress: its row, and how its body has ended so far."""

    row: Row
    clock: Clock
    has_entered_body: bool = False
    outcome: Outcome | None = None  # of the body alone
    has_called_retry: bool = False
    retry: Outcome | None = None  # what `self.retry()` asked for


running: ContextVar[Running | None] = ContextVar("celery_tempus.running", default=None)


def current_run() -> Run | None:
    """The run whose task is calling, as it was when it started. None outside a tracked run."""
    attempt = running.get()
    return runs.as_run(attempt.row) if attempt else None
