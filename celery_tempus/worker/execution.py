"""Runs in the pool, around Celery's tracer: claim the run, let the task go ahead, record its outcome."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from billiard.einfo import ExceptionInfo
from celery import Celery
from celery.exceptions import Ignore, Reject, Retry, SoftTimeLimitExceeded

from celery_tempus.celery_hooks.requests import FAILS_REJECTED_TASKS
from celery_tempus.celery_hooks.tasks import app_behind_current_app
from celery_tempus.context import Context
from celery_tempus.engine.events import RunEvents, has_run_receivers, signal_runs
from celery_tempus.engine.runs import batches
from celery_tempus.engine.runs.claims import ClaimRequest
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.text import describe_error
from celery_tempus.worker import log_capture, next_messages, task_wrapper
from celery_tempus.worker.answers import Calls
from celery_tempus.worker.current import Running, running
from celery_tempus.worker.output_buffer import OutputBuffer

logger = logging.getLogger("celery_tempus")

Traced = tuple[Any, Any, Any]  # the tracer's answer: failed, value or ExceptionInfo, run time

# A forked child finds its app here. `current_app` changes whenever a task makes another.
apps_by_worker: dict[str, Celery] = {}


class ExecutionResult(NamedTuple):
    """What `execute_run` hands back to the worker's main process."""

    traced: Traced | None  # None if the message must wait for the database
    unsaved: Outcome | None = None  # which the main process could not be told in the usual way
    success: tuple[str | None, bool] | None = None  # what `Calls.succeed` was told, and may not have read yet


def execute_run(
    tracer: Callable[..., Traced],
    calls: Calls,
    claim_request: ClaimRequest,
    received: dict[str, Any] | None,
    name: str,
    *message: Any,
) -> ExecutionResult:
    """Ask for the run's claim, execute its task if that is won, and report how it ended."""
    app = apps_by_worker.get(claim_request.worker_id) or app_behind_current_app()
    try:
        answer = calls.claim(claim_request.token)
    except Exception as error:
        logger.warning("Run %s must wait: %s", claim_request.header.run_id, describe_error(error))
        return ExecutionResult(None)
    _signal(app, answer.events)
    if answer.verdict in ("wait", "drop"):
        return ExecutionResult(ignored() if answer.verdict == "drop" else None)
    if received:
        _send_held_events(app, claim_request, received)
    if answer.row is None or answer.clock is None:
        return ExecutionResult(tracer(name, *message))
    log_capture.install()
    attempt = Running(answer.row, answer.clock, OutputBuffer(partial(calls.report, claim_request.token)))
    token = running.set(attempt)
    try:
        task_wrapper.wrap(app.tasks[name], claim_request.worker)
        traced = tracer(name, *message)
    except Exception:
        logger.exception("Celery failed outside the body of run %s.", claim_request.header.run_id)
        traced = (1, ExceptionInfo(internal=True), 0)
    finally:
        running.reset(token)
        with suppress(SoftTimeLimitExceeded):  # the body has ended, and its outcome must be told
            attempt.output.close()
    outcome = _outcome(attempt, traced)
    if _needs_no_answer(attempt, outcome):
        success = outcome.result, outcome.result_is_cut
        with suppress(Exception):  # the result tells it too, but later
            calls.succeed(claim_request.token, *success)
        return ExecutionResult(traced, success=success)
    outcome = replace(outcome, is_unseen=_celery_expects_more(traced), trace_json=attempt.trace_json)
    try:
        events, next_runs = calls.finish(claim_request.token, outcome)
    except Exception:
        return ExecutionResult(traced, unsaved=replace(outcome, ended_at=answer.clock.now()))
    if next_runs:
        with suppress(Exception):  # then beat takes over when their lease lapses
            calls.note_published(
                next_runs, next_messages.publish(app, next_runs, claim_request.header.store_id)
            )
    _signal(app, events)
    return ExecutionResult(traced)


def _needs_no_answer(attempt: Running, outcome: Outcome) -> bool:
    """Whether this process has nothing to do after the success, which can then go with its next claim."""
    has_more_to_do = attempt.output.has_any or getattr(attempt.row, "next_step", None) or has_run_receivers()
    return not (has_more_to_do or attempt.row.limits_json) and batches.takes_success(attempt.row, outcome)


def _signal(app: Celery, events: RunEvents) -> None:
    """Users' receivers run here, in the pool, where a slow one holds up no other run."""
    if not has_run_receivers():
        return
    try:
        signal_runs(Context.of(app).store, events)
    except Exception as error:
        logger.warning("A change is stored but was not announced: %s", describe_error(error))


def ignored() -> Traced:
    """The answer to which Celery only acknowledges the message."""
    return 1, info_of(Ignore()), 0


def info_of(error: BaseException) -> ExceptionInfo:
    try:
        raise error
    except BaseException:
        return ExceptionInfo(internal=True)


def error_in(info: ExceptionInfo) -> BaseException:
    error: BaseException = info.exception
    return error.exc if type(error).__name__ == "ExceptionWithTraceback" else error  # type: ignore[attr-defined]


def _celery_expects_more(traced: Traced) -> bool:
    """Whether Celery left the result open for a retry, which the store may yet refuse."""
    failed, info, _ = traced
    error = error_in(info) if failed else None
    if isinstance(error, Reject):
        return bool(error.requeue) or not FAILS_REJECTED_TASKS
    return isinstance(error, Retry)


def _outcome(attempt: Running, traced: Traced) -> Outcome:
    failed, info, _ = traced
    outcome = attempt.outcome
    if attempt.replacement:
        return Outcome("sent", replacement=attempt.replacement)
    if outcome is None:  # the body never ran
        outcome = (
            task_wrapper.outcome_of(error_in(info), traceback=info.traceback)
            if failed
            else Outcome("succeeded")
        )
    elif failed and outcome.state == "succeeded" and outcome.result is not None:
        # The body returned, so running it again could only double its work.
        if info.internal:
            outcome = replace(outcome, reason=f"Celery failed afterwards: {describe_error(error_in(info))}")
        else:
            outcome = task_wrapper.outcome_of(error_in(info), final=True, traceback=info.traceback)
            outcome = replace(
                outcome, reason="The task returned, but Celery could not store or pass on its result."
            )
    if attempt.retry is None:
        return outcome
    if attempt.retry.state == "sent":
        return replace(attempt.retry, error=outcome.error, traceback=outcome.traceback)
    return replace(outcome, final=False, retry_in=attempt.retry.retry_in, retry_call=attempt.retry.retry_call)


def _send_held_events(app: Celery, claim_request: ClaimRequest, received: dict[str, Any]) -> None:
    """These were held back until the claim was won, so that Flower never hears of a losing copy."""
    try:
        with app.events.default_dispatcher(hostname=claim_request.worker) as events:
            events.send("task-received", **received)
            events.send("task-started", uuid=received["uuid"])
    except Exception as error:
        logger.debug(
            "Events for run %s were not sent: %s", claim_request.header.run_id, describe_error(error)
        )
