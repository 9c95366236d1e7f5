"""A run and its attempts, as users read them."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, get_args

from celery_tempus.model.progress import Progress

State = Literal[
    "pending",
    "queued",
    "sent",
    "running",
    "succeeded",
    "failed",
    "timeout",
    "lost",
    "skipped",
    "missed",
    "cancelled",
]
Trigger = Literal["schedule", "link", "manual", "backfill", "submit", "call", "replay", "step"]
WaitingFor = Literal["time", "retry", "overlap", "limit", "steps"]

STATES: tuple[State, ...] = get_args(State)
WAITING = ("pending", "queued")
UNFINISHED = ("pending", "queued", "running")
CALLS = ("call", "submit")  # the triggers of runs that may have an AsyncResult or a canvas waiting
DEAD = ("failed", "timeout", "lost")
NOT_RUN = ("skipped", "missed", "cancelled")


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at a run, and how it ended."""

    number: int
    state: State
    worker: str | None
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None = None
    traceback: str | None = field(default=None, repr=False)
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Run:
    """One firing of a job, or one call, with all its attempts."""

    id: str
    job: str | None
    task: str
    state: State
    trigger: Trigger
    attempt: int
    planned_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    worker: str | None
    reason: str | None
    error: str | None
    result: Any = field(repr=False)
    args: list[Any] = field(repr=False)
    kwargs: dict[str, Any] = field(repr=False)
    queue: str | None = field(repr=False)
    parent_id: str | None = field(repr=False)
    created_at: datetime = field(repr=False)
    due_at: datetime = field(repr=False)
    sent_at: datetime | None = field(repr=False)
    missed_until: datetime | None = field(repr=False)
    cancel_requested: bool = field(repr=False)
    is_dead_letter: bool = field(repr=False)
    result_is_cut: bool = field(repr=False)
    attempts: tuple[Attempt, ...] = field(default=(), repr=False)
    key: str | None = field(default=None, repr=False)
    seq: int = field(default=0, repr=False, compare=False)  # its place in the history, which paging goes by
    progress: Progress | None = field(default=None, repr=False)
    waiting_for: WaitingFor | None = field(default=None, repr=False)  # None unless it waits
    limit: str | None = field(default=None, repr=False)  # the one that it waits for
    place: int | None = field(default=None, repr=False)  # in that limit's line, from 1
    workflow_id: str | None = field(default=None, repr=False)  # of a step
    has_steps: bool = field(default=False, repr=False)  # it is a workflow, or has replaced itself

    @property
    def traceback(self) -> str | None:
        """The traceback of the latest attempt that has one."""
        return next((item.traceback for item in reversed(self.attempts) if item.traceback), None)


@dataclass(frozen=True, slots=True)
class Answer:
    """The answer to a request such as `cancel`. It is true if the request changed something.

    `message` says what happened either way.
    """

    done: bool
    message: str

    def __bool__(self) -> bool:
        return self.done

    def __str__(self) -> str:
        return self.message
