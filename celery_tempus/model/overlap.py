"""What an instant does when the job's earlier runs have not finished."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Protocol

_PLANNED_LATE = timedelta(seconds=0.5)
_HEAD_START = timedelta(seconds=1)


class Unfinished(Protocol):
    """The columns of an unfinished run that overlap is judged by."""

    id: str
    state: str
    trigger: str
    attempt: int
    waited: bool
    lock_held: str | None
    created_at: datetime
    planned_at: datetime
    due_at: datetime


def under_way(unfinished: Sequence[Unfinished], now: datetime) -> list[Unfinished]:
    """Leave out the runs whose time has yet to come, such as a link's with a `delay`."""
    return [run for run in unfinished if run.due_at <= now or run.lock_held or run.state != "pending"]


def is_delayed(run: Unfinished) -> bool:
    """Whether it is a scheduled run whose start `jitter` or a countdown has put off."""
    return run.trigger == "schedule" and run.attempt == 1 and run.due_at > max(run.planned_at, run.created_at)


def time_is_up(run: Unfinished, instant: datetime) -> datetime:
    """Return when a delayed run has had as long as it would have had by `instant` without the delay."""
    return run.due_at + (instant - run.planned_at)


def in_the_way(unfinished: Sequence[Unfinished], instant: datetime) -> Unfinished | None:
    """Return the run for which this instant is skipped, given the unfinished ones from the oldest on.

    A delay of beat's own making skips nothing: behind a run that beat has yet to send, or planned late a
    moment ago, the instant waits its turn.
    """
    if not unfinished:
        return None
    oldest = unfinished[0]
    if all(run.trigger == "schedule" and run.attempt == 1 for run in unfinished):
        unsent = all(run.state == "pending" for run in unfinished) and not oldest.waited
        planned_late = oldest.created_at - oldest.due_at > _PLANNED_LATE
        if unsent or (planned_late and instant - oldest.created_at < _HEAD_START):
            return None
    return next((run for run in unfinished if run.state == "running"), oldest)
