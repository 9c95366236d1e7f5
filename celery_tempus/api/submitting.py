"""`tempus.submit`, and how a call with its `apply_async` options becomes a row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from celery import Celery, Task
from celery.canvas import Signature
from celery.utils.time import maybe_iso8601

from celery_tempus import tracing
from celery_tempus.api import sessions
from celery_tempus.api.handle import Handle
from celery_tempus.celery_hooks.tasks import dump_pydantic_arguments
from celery_tempus.context import Context
from celery_tempus.db import audit
from celery_tempus.engine.runs import one_shots
from celery_tempus.engine.runs.one_shots import OneShot, Submission
from celery_tempus.errors import InvalidInput
from celery_tempus.model.arguments import argument_error, check_steps
from celery_tempus.model.bodies import encode_run_call, serializer_of
from celery_tempus.model.call import ETA, LISTED, WORKFLOW_TASK, Call
from celery_tempus.model.canvas import CanvasError, Part, refuse_paths
from celery_tempus.model.fields import explain
from celery_tempus.model.limit_keys import limits_of_call
from celery_tempus.model.retry import Retry, policy_json
from celery_tempus.model.signatures import NOT_STORED, is_canvas, read_canvas
from celery_tempus.model.text import as_name, check_name, new_uuid
from celery_tempus.schedules import (
    Schedule,
    Timetable,
    get_zone,
    parse_duration,
    parse_instant,
    parse_schedule,
    to_utc,
)

_MOST_RETRIES = 10**9  # an attempt's number must fit its column


def submit(context: Context, signature: Any, session: Any, **how: Any) -> Handle:
    """Store one run of a signature. See `Tempus.submit`."""
    submission, given_id = prepare(context, new_uuid(), signature, **how)
    store = context.store_for_new_runs()
    if session is None and not (given_id or submission.key or audit.actor()):
        store.autocommit_confirmed(one_shots.insert_pending, submission.like, "submit")
    else:
        sessions.write(store, session, one_shots.submit, [[submission]], [given_id] if given_id else [])
    return Handle(context, submission.run_id)


def prepare(
    context: Context,
    new_id: str,
    signature: Any,
    at: Any = None,
    after: Any = None,
    key: Any = None,
    max_wait: Any = None,
) -> tuple[Submission, str | None]:
    """Check what `submit` is asked for. Returns it with the signature's own task id, if it has one."""
    if isinstance(signature, Task):
        signature = signature.s()
    canvas = _canvas(context.app, signature) if is_canvas(signature) else None
    if canvas:
        given = getattr(signature, "options", {})  # its limits hold for replacements too
        signature = Signature(WORKFLOW_TASK, task_id=given.get("task_id"), limits=given.get("limits"))
    if not isinstance(signature, Signature):
        raise InvalidInput("submit takes a signature, such as `send_mail.s(42)`, or a chain, group or chord.")
    when, longest = parse_when(context, at, after), longest_wait(max_wait, key)
    name, args, kwargs, options = signature.task, signature.args, signature.kwargs, signature.options
    task = context.app.tasks.get(name)
    if problem := argument_error(task, args, kwargs):
        raise InvalidInput(f"Nothing was submitted: {problem}")
    given_id = options.get("task_id")
    shot = describe(
        context.app, name, args, kwargs, {**options, "task_id": given_id or new_id}, when=when, canvas=canvas
    )
    if trace_json := tracing.current():
        shot = replace(shot, trace_json=trace_json)
    submission = Submission(shot, shot.run_id, shot.call_json, shot.when, name_of_key(key), longest)
    return submission, given_id and shot.run_id


def name_of_key(key: Any) -> str | None:
    return None if key is None else as_name(str(key))


def parse_when(context: Context, at: Any, after: Any) -> datetime | timedelta | None:
    if at is not None and after is not None:
        raise InvalidInput("Give `at` or `after`, not both.")
    try:
        return parse_duration(after) if after is not None else None if at is None else _instant(context, at)
    except ValueError as error:
        raise InvalidInput(f"{'at' if after is None else 'after'}: {error}") from None


def longest_wait(max_wait: Any, key: Any) -> timedelta | None:
    if max_wait is None:
        return None
    if key is None:
        raise InvalidInput("max_wait needs a key: it limits how long the submits of one key put its run off.")
    try:
        if longest := parse_duration(max_wait):
            return longest
        raise ValueError("must be longer than zero")
    except ValueError as error:
        raise InvalidInput(f"max_wait: {error}") from None


def _canvas(app: Celery, given: Any) -> Part:
    try:
        canvas = read_canvas(given).canvas
        check_steps(app, canvas)
        refuse_paths(canvas)
    except CanvasError as error:
        raise InvalidInput(f"Nothing was submitted: {error}") from None
    return canvas


def _instant(context: Context, at: Any) -> datetime:
    """Turn `at`, a time or a schedule, into the time at which to run."""
    if isinstance(at, (int, float, timedelta)):
        raise ValueError("takes a datetime or a cron expression; for a delay use `after`")
    is_cron = isinstance(at, str) and (at.lstrip().startswith("@") or len(at.split()) > 3)
    if not (is_cron or isinstance(at, Schedule) or hasattr(at, "is_due")):
        return to_utc(parse_instant(at), get_zone(context.zone))
    store = context.store
    now = store.now() if store.clock.is_stale else store.clock.now()
    timetable = Timetable([parse_schedule(at)], context.zone, now)
    instant = next(iter(timetable.one_shots()), None) or timetable.next_after(now)
    if instant is None:
        raise ValueError("that schedule has no next instant")
    return instant


def describe(
    app: Celery,
    task: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    given: Mapping[str, Any],
    when: datetime | timedelta | None = None,
    lock_key: str | None = None,
    canvas: Part | None = None,
) -> OneShot:
    """Turn a call and its `apply_async` options into what is stored. Raises InvalidInput."""
    options = {name: value for name, value in given.items() if value is not None and name not in NOT_STORED}
    serializer = serializer_of(app, task, options)
    if serializer != "pickle":
        args, kwargs = dump_pydantic_arguments(app.tasks.get(task), args, kwargs)
    try:
        run_id = check_name(str(options.pop("task_id", None) or new_uuid()))
        attempt = _retries(options.pop("retries", 0)) + 1
        countdown, eta = options.pop("countdown", None), options.pop("eta", None)
        wait = _wait_in(countdown, eta)
        if when is None and (countdown or eta):
            options[ETA] = bool(countdown) or (eta if isinstance(eta, str) else eta.isoformat())
        if type(args) is list and args:
            options[LISTED] = True
        if router := given.get("router"):  # beat will not have it
            options = router.route(options, task, args, kwargs, app.tasks.get(task))
        expires_in = None
        if when is None and isinstance(options.get("expires"), (int, float)):
            expires_in = timedelta(seconds=options.pop("expires"))
        for name in ("queue", "exchange"):
            if hasattr(options.get(name), "name"):
                options[name] = options[name].name
        parent = app.current_worker_task
        if parent:
            options.setdefault("parent_id", parent.request.id)
            options.setdefault("root_id", parent.request.root_id or parent.request.id)
        data = {
            "task": task,
            "args": args,
            "kwargs": kwargs,
            "queue": options.pop("queue", None),
            **({"limits": options.pop("limits")} if "limits" in options else {}),
            # `retry=True` is an option of Celery's own, about publishing.
            **({"retry": options.pop("retry")} if isinstance(options.get("retry"), Retry) else {}),
            "options": options,
            "workflow": canvas,
        }
        call = Call.model_validate(data)
        call.check_savable()
        if isinstance(start := wait if when is None else when, datetime):
            call.expiry(start)  # it may fall off the calendar
        limits_json = limits_of_call(app.tasks.get(task), call.limits, args, kwargs)
        call_json = encode_run_call(call.to_data(), serializer)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidInput(f"The call of {task} is refused: {explain(error)}") from None
    parent_id = options.get("parent_id") and as_name(str(options["parent_id"]))
    when, policy = wait if when is None else when, policy_json(app.tasks.get(task))
    return OneShot(
        run_id,
        call,
        call_json,
        when,
        parent_id,
        attempt,
        expires_in,
        lock_key,
        policy,
        limits_json=limits_json,
    )


def _retries(given: Any) -> int:
    if not isinstance(given, int) or not 0 <= given <= _MOST_RETRIES:
        raise ValueError(f"retries: must be a whole number from 0 to {_MOST_RETRIES:,}")
    return given


def _wait_in(countdown: Any, eta: Any) -> datetime | timedelta:
    if countdown or not eta:
        return parse_duration(max(countdown or 0, 0))
    moment: datetime = maybe_iso8601(eta)
    return to_utc(moment, get_zone("UTC"))  # Celery reads a naive eta as UTC
