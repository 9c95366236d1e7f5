"""How an attempt ended, and whether another follows."""

from __future__ import annotations

import traceback
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from types import TracebackType
from typing import Any, NamedTuple, Protocol

from celery_tempus.model import codec
from celery_tempus.model.call import call_of
from celery_tempus.model.retry import Retry, error_names
from celery_tempus.model.run import DEAD, State
from celery_tempus.model.text import MAX_TRACEBACK, describe_error, storable

MAX_DELIVERIES = 3
_CALLERS = (
    "celery_tempus.worker.task_wrapper",
    "celery.app.trace",
    "celery.app.task",
    "celery.app.autoretry",
)


class Replacement(NamedTuple):
    """What a task gave to `self.replace`: its run's call with that canvas, and the canvas's size."""

    call_json: str
    steps: int


@dataclass(frozen=True, slots=True)
class Outcome:
    """How an attempt ended."""

    state: State
    result: str | None = None
    result_is_cut: bool = False
    error: str | None = None
    error_names: frozenset[str] = frozenset()
    traceback: str | None = None
    reason: str | None = None
    retry_in: timedelta | None = None  # the task chose its own retry
    retry_not_within: timedelta = timedelta(0)  # a policy's retry waits at least this long
    retry_call: str | None = None  # and changed its arguments or options for it
    redeliver: bool = False  # Celery would have put the message back
    final: bool = False  # no policy applies
    is_unseen: bool = False  # by Celery, whose result backend must be told
    trace_json: str | None = None  # that of the attempt's span, which the runs that follow continue
    ended_at: datetime | None = None  # set when the outcome is written late
    replacement: Replacement | None = None  # the run goes on, and ends when those steps do
    exception: str | None = None  # of a step, as JSON, for errbacks


def _from_the_task_on(frames: TracebackType | None) -> TracebackType | None:
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__") in _CALLERS:
        frames = frames.tb_next
    return frames


def _traceback_of(error: BaseException) -> str:
    try:
        return "".join(traceback.format_exception(type(error), error, _from_the_task_on(error.__traceback__)))
    except Exception:  # formatting reads the error's attributes, which may be anything
        return "".join([*traceback.format_tb(error.__traceback__), describe_error(error)])


def failure(error: BaseException, state: State = "failed", **fields: Any) -> Outcome:
    """Describe an exception as an outcome."""
    if "traceback" not in fields:
        fields["traceback"] = _traceback_of(error)
    fields["traceback"] = fields["traceback"] and storable(fields["traceback"], MAX_TRACEBACK)
    return Outcome(state, error=describe_error(error), error_names=error_names(error), **fields)


class RetryContext(Protocol):
    """The columns of a run's row that decide whether it is retried."""

    id: str
    task: str
    attempt: int
    call_json: str
    task_retry_json: str | None
    redeliveries: int
    cancel_reason: str | None
    expires_at: datetime | None


def next_attempt_in(outcome: Outcome, run: RetryContext, now: datetime) -> timedelta | None:
    """Decide whether a run is retried, for workers and the store alike. Returns the wait, or None."""
    if run.cancel_reason is not None or outcome.final:
        return None
    delay = outcome.retry_in
    if delay is None and outcome.state in DEAD:
        if (policy := _policy(run)) and policy.covers(outcome.state, outcome.error_names):
            delay = policy.delay_after(run.attempt, run.id)
            delay = None if delay is None else max(delay, outcome.retry_not_within)
        if delay is None and outcome.redeliver and run.redeliveries + 1 < MAX_DELIVERIES:
            delay = timedelta(0)
    # A retry that could only expire would hide the failure from the dead-letter queue.
    if delay is not None and run.expires_at and now + delay >= run.expires_at:
        return None
    return delay


def _policy(run: RetryContext) -> Retry | None:
    """Return the job's or the call's retry policy, or else the task's."""
    policy = call_of(run).retry
    if policy is None and run.task_retry_json:
        with suppress(ValueError):
            return Retry.model_validate(codec.decode(run.task_retry_json))
    return policy
