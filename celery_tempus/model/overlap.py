"""What an instant does when the job's earlier runs have not finished."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Protocol

_PLANNED_LATE = timedelta(seconds=0.5)
_HEAD_START = timedelta(seconds=1)


class Unfinished(Protocol):
    id: str
    state: str
    trigger: str
    attempt: int
    waited: bool
    created_at: datetime
    due_at: datetime


def in_the_way(unfinished: Sequence[Unfinished], instant: datetime) -> Unfinished | None:
    """The run for which this instant is skipped, given the unfinished ones from the oldest on.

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
