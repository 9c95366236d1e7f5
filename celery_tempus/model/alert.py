"""Something that needs a person."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Kind = Literal[
    "no_scheduler",
    "database_read_only",
    "not_sending",
    "beat_standing_by",
    "runs_late",
    "runs_unclaimed",
    "no_worker",
    "queue_untracked",
    "clock_drift",
    "clock_jumped",
    "job_refused",
    "job_set_aside",
    "job_without_code",
    "job_failing",
    "job_skipped",
    "deadline_missed",
    "run_overdue",
]


@dataclass(frozen=True, slots=True)
class Alert:
    """A problem that has been raised, or resolved."""

    kind: Kind
    subject: str  # the queue, replica, job or run that it is about, if any
    message: str
    raised_at: datetime
    resolved: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.subject

    def __str__(self) -> str:
        return f"{'Resolved' if self.resolved else 'Alert'}: {self.message}"
