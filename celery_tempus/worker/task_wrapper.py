"""Watches a task's body in a tracked run. Signals come too late to turn a failure into a retry."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import wraps
from typing import Any

from celery import Task, exceptions
from celery.app import trace
from celery.utils.time import maybe_iso8601, maybe_make_aware

from celery_tempus import tracing
from celery_tempus.celery_hooks.tasks import rebuild_tracer
from celery_tempus.engine.limits.run_limits import needs_claim
from celery_tempus.errors import HttpError, HttpTimeout, NoRetry
from celery_tempus.model import codec, errbacks
from celery_tempus.model.bodies import encode_run_call, real_arguments, serializer_of
from celery_tempus.model.call import EVALUATED, FAILURE, ROUTING, call_of
from celery_tempus.model.codec import encode_result
from celery_tempus.model.limit_keys import decode_limits
from celery_tempus.model.outcome import Outcome, failure, next_attempt_in
from celery_tempus.schedules import parse_duration
from celery_tempus.worker import masking, replacing
from celery_tempus.worker.current import Running, running

IS_WRAPPED = "tempus_is_wrapped"
_wrapping = threading.Lock()
_MOST_RESULT_BYTES = {
    None: codec.MAX_RESULT_BYTES,
    "passed": codec.MAX_ARGUMENT_BYTES,
    "final": codec.MAX_WORKFLOW_BYTES,
}


def wrap(task: Task, hostname: str) -> None:
    """Wrap a task's methods. It is done at its first tracked run, so any other task is left as it is."""
    if vars(task).get(IS_WRAPPED):
        return
    with _wrapping:
        if vars(task).get(IS_WRAPPED):
            return
        if trace.task_has_custom(task, "__call__"):
            type(task).__call__ = _observed(task, type(task).__call__, has_self=True)
        else:
            task.run = _observed(task, task.run)
        if trace.task_has_custom(task, "before_start"):
            task.before_start = _observed_start(task, task.before_start)
        task.signature_from_request = _diverted(task, task.signature_from_request)
        task.replace = replacing.diverted(task, task.replace)
        rebuild_tracer(task, hostname)
        masking.mask_log()
        setattr(task, IS_WRAPPED, True)


def _observed(task: Task, body: Callable[..., Any], has_self: bool = False) -> Callable[..., Any]:
    @wraps(body)
    def observe(*args: Any, **kwargs: Any) -> Any:
        attempt = running.get()
        if attempt is None or attempt.has_entered_body or task.request.id != attempt.row.id:
            return body(*args, **kwargs)
        attempt.has_entered_body = True
        tracing.describe_span(attempt.row)
        attempt.trace_json = tracing.current()
        try:
            if about := _failure_for_errback(attempt):
                args = (*args[:has_self], *errbacks.for_body(task, args[has_self:], kwargs, about))
            value = body(*args, **kwargs)
            _require_that_it_ran(task, value)
        except Exception as error:
            _note_failure(task, attempt, error)
            raise
        result, is_whole = encode_result(value, _MOST_RESULT_BYTES[attempt.row.result_use])
        if is_whole and attempt.row.result_use == "passed" and _would_be_changed(task, attempt, value):
            is_whole = False
        attempt.outcome = Outcome("succeeded", result=result, result_is_cut=not is_whole)
        return value

    return observe


def _would_be_changed(task: Task, attempt: Running, result: Any) -> bool:
    """Whether a row, which passes a result on as JSON, would change what the task's serializer keeps."""
    options = call_of(attempt.row).options if '"serializer"' in attempt.row.call_json else {}
    return serializer_of(task.app, task.name, options) != "json" and not codec.comes_back_the_same(result)


def _failure_for_errback(attempt: Running) -> dict[str, Any] | None:
    row = attempt.row
    return call_of(row).options.get(FAILURE) if row.workflow_id and FAILURE in row.call_json else None


def _require_that_it_ran(task: Task, value: Any) -> None:
    """Calling an `async def`, or a function with `yield`, runs none of its body."""
    if inspect.iscoroutine(value):
        value.close()
        raise NoRetry(
            f"{task.name} returned a coroutine, which Celery never awaits. Run it with asyncio.run()."
        )
    code = value.gi_code if inspect.isgenerator(value) else None
    if inspect.isasyncgen(value) or (code and code is getattr(inspect.unwrap(task.run), "__code__", None)):
        raise NoRetry(f"{task.name} returned a generator, which Celery never runs.")


def _observed_start(task: Task, before_start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(before_start)
    def observe(*args: Any, **kwargs: Any) -> Any:
        try:
            return before_start(*args, **kwargs)
        except Exception as error:
            attempt = running.get()
            if attempt and not attempt.has_entered_body and task.request.id == attempt.row.id:
                _note_failure(task, attempt, error)
            raise

    return observe


def _note_failure(task: Task, attempt: Running, error: Exception) -> None:
    """If another attempt follows, raises Celery's Retry, so errbacks, chords and the AsyncResult wait."""
    # A retry that Celery's own options have refused is not granted by a policy either.
    is_refused = attempt.has_called_retry or isinstance(error, tuple(getattr(task, "dont_autoretry_for", ())))
    attempt.outcome = outcome_of(error, final=is_refused)
    if attempt.row.workflow_id:
        attempt.outcome = _as_step(attempt.outcome, error)
    if isinstance(error, exceptions.TaskPredicate):
        return
    delay = next_attempt_in(attempt.outcome, attempt.row, attempt.clock.now())
    if delay is not None:
        if attempt.row.in_code:
            with suppress(ValueError):
                call_json = _retry_call(task, attempt, task.request, {})
                attempt.outcome = replace(attempt.outcome, retry_call=call_json)
        raise exceptions.Retry(exc=error, when=round(delay.total_seconds(), 1)) from error


def _as_step(outcome: Outcome, error: Exception) -> Outcome:
    if isinstance(error, exceptions.Ignore):  # under Celery too, nothing that follows it runs
        return Outcome("cancelled", reason="The task raised Ignore.")
    cause = error.exc if isinstance(error, exceptions.Retry) and error.exc else error
    return replace(outcome, exception=errbacks.encode_exception(cause))


def outcome_of(error: BaseException, *, final: bool = False, **fields: Any) -> Outcome:
    if isinstance(error, exceptions.Ignore):
        if str(error) == replacing.REPLACED:
            return Outcome("sent", reason="The task replaced itself. What replaced it does not report here.")
        return Outcome("succeeded", reason="The task raised Ignore.")
    if isinstance(error, exceptions.Reject):
        reason = "The task rejected its message."
        return failure(error, reason=reason, redeliver=bool(error.requeue), final=not error.requeue, **fields)
    if isinstance(error, exceptions.Retry):
        return failure(error.exc or error, final=True, **fields)
    if isinstance(error, (exceptions.SoftTimeLimitExceeded, exceptions.TimeLimitExceeded)):
        return failure(error, "timeout", reason="It ran past its time limit.", final=final, **fields)
    if isinstance(error, HttpError):
        result = None if error.result is None else encode_result(error.result)[0]
        fields.update(
            traceback=None, result=result, retry_not_within=timedelta(seconds=error.retry_after or 0)
        )
        return failure(
            error, "timeout" if isinstance(error, HttpTimeout) else "failed", final=final, **fields
        )
    return failure(error, final=final or isinstance(error, NoRetry), **fields)


def _diverted(task: Task, signature_from_request: Callable[..., Any]) -> Callable[..., Any]:
    """`self.retry()` publishes before it raises. This makes it a row instead of an ETA message."""

    @wraps(signature_from_request)
    def divert(
        request: Any = None, args: Any = None, kwargs: Any = None, queue: Any = None, **options: Any
    ) -> Any:
        signature = signature_from_request(request, args, kwargs, queue, **options)
        attempt = running.get()
        if attempt is None or signature.options.get("task_id") != attempt.row.id:
            return signature
        publish = signature.apply_async
        given = {name: value for name, value in {**options, "queue": queue}.items() if value is not None}

        def apply_async(*_: Any, **more: Any) -> Any:
            attempt.has_called_retry = True
            delay = _delay(task, {**given, **more})
            try:
                call_json = _retry_call(task, attempt, signature, {**given, **more})
            except ValueError as error:
                # A retry that Celery sent would not report to the workflow, or count against a limit.
                if attempt.row.workflow_id or needs_claim(decode_limits(attempt.row.limits_json or "[]")):
                    raise NoRetry(f"It cannot be retried, because {error}.") from None
                attempt.retry = Outcome("sent", reason=f"Its retry was left to Celery, because {error}.")
                return publish(**more)
            attempt.retry = Outcome("failed", retry_in=delay, retry_call=call_json)
            return task.AsyncResult(attempt.row.id)

        # `self.retry()` passes all three, also when it then finds that no retry is left.
        attempt.has_called_retry |= options.keys() >= {"countdown", "eta", "retries"}
        signature.apply_async = apply_async
        return signature

    return divert


def _delay(task: Task, options: dict[str, Any]) -> timedelta:
    eta: datetime | None = maybe_iso8601(options.get("eta"))
    if options.get("countdown") or not eta:
        return parse_duration(max(options.get("countdown") or 0, 0))
    wait: timedelta = maybe_make_aware(eta, task.app.timezone) - task.app.now()
    return parse_duration(max(wait, timedelta(0)))


def _retry_call(task: Task, attempt: Running, signature: Any, given: dict[str, Any]) -> str:
    """Encode the call for the next attempt. The row already holds the rest, its canvas included."""
    stored = call_of(attempt.row)
    if (real := real_arguments(task.app, stored)) is None:
        raise ValueError("this worker cannot read its stored arguments")
    call = {**stored.to_data(), "args": list(signature.args), "kwargs": signature.kwargs}
    options = {**real[2], EVALUATED: True} if attempt.row.in_code else real[2]
    changes = {name: value for name, value in given.items() if name not in ("countdown", "eta", "retries")}
    if changes.keys() & ROUTING:
        call.pop("queue", None)
        options = {name: value for name, value in options.items() if name not in ROUTING}
    if "priority" in changes:
        call.pop("priority", None)
    kept = {name: value for name in ("origin", "reply_to") if (value := task.request.get(name))}
    options = {**kept, **options, **changes}
    # What a join has gathered may be more than any caller could give.
    is_limited = not attempt.row.workflow_id or len(attempt.row.call_json) <= codec.MAX_ARGUMENT_BYTES
    serializer = serializer_of(task.app, task.name, options)
    return encode_run_call({**call, "options": options}, serializer, is_limited=is_limited)
