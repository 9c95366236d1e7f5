"""`tempus.submit`, and what a `TempusTask` does when it is called."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from celery import Celery, Task, signals
from celery.canvas import Signature
from celery.utils.time import maybe_iso8601

from celery_tempus.client import sessions
from celery_tempus.client.context import Context
from celery_tempus.client.handle import Handle
from celery_tempus.client.publishing.draft import Draft
from celery_tempus.client.publishing.publisher import Publisher
from celery_tempus.client.signatures import known_task, misfit
from celery_tempus.errors import BrokerUnavailable, InvalidInput, StoreError
from celery_tempus.model.call import Call, encode_call
from celery_tempus.model.fields import explain
from celery_tempus.model.text import as_name, check_name
from celery_tempus.model.ticket import HEADER
from celery_tempus.schedules import (
    Schedule,
    Timetable,
    get_zone,
    parse_duration,
    parse_instant,
    parse_schedule,
    to_utc,
)
from celery_tempus.store import one_shots, outbox
from celery_tempus.store.one_shots import OneShot

logger = logging.getLogger("celery_tempus")

# These say how to publish, which is beat's business if the run has to wait.
_NOT_STORED = ("producer", "publisher", "connection", "router", "result_cls", "add_to_parent", "task_type")


def submit(context: Context, signature: Any, at: Any, after: Any, key: str | None, session: Any) -> Handle:
    if isinstance(signature, Task):
        signature = signature.s()
    if not isinstance(signature, Signature) or signature.get("subtask_type"):
        raise InvalidInput(
            "submit takes one task's signature, such as `send_mail.s(42)`, and no chain, group or chord."
        )
    if at is not None and after is not None:
        raise InvalidInput("Give `at` or `after`, not both.")
    task, args, kwargs = known_task(context.app, signature.task), signature.args, signature.kwargs
    if problem := misfit(task, args, kwargs):
        raise InvalidInput(f"Nothing was submitted: {problem}")
    if task is not None and task._dump_pydantic_arguments is not None:
        args, kwargs = task._dump_pydantic_arguments(args, kwargs)
    store = context.store_for_new_runs()
    try:
        when = parse_duration(after) if after is not None else None if at is None else _instant(context, at)
    except ValueError as error:
        raise InvalidInput(f"{'at' if after is None else 'after'}: {error}") from None
    shot = describe(context.app, signature.task, args, kwargs, signature.options, when=when)
    is_id_given = bool(signature.options.get("task_id"))
    stored_key = None if key is None else as_name(str(key))
    sessions.write(store, session, lambda tx: one_shots.submit(tx, shot, stored_key, is_id_given))
    return Handle(context, shot.run_id)


def _instant(context: Context, at: Any) -> datetime:
    if isinstance(at, (int, float, timedelta)):
        raise ValueError("takes a datetime or a cron expression; for a delay use `after`")
    is_cron = isinstance(at, str) and (at.lstrip().startswith("@") or len(at.split()) > 3)
    if not (is_cron or isinstance(at, Schedule) or hasattr(at, "is_due")):
        return to_utc(parse_instant(at), get_zone(context.zone))
    now = context.store.now()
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
) -> OneShot:
    """A call and its `apply_async` options as a row would hold them. Raises InvalidInput."""
    options = {name: value for name, value in given.items() if value is not None and name not in _NOT_STORED}
    try:
        run_id = check_name(str(options.pop("task_id", None) or uuid.uuid4()))
        attempt = options.pop("retries", 0) + 1
        wait = _wait_in(options.pop("countdown", None), options.pop("eta", None))
        expires_in = None
        if when is None and isinstance(options.get("expires"), (int, float)):
            expires_in = timedelta(seconds=options.pop("expires"))
        for name in ("queue", "exchange"):
            if hasattr(options.get(name), "name"):
                options[name] = options[name].name
        if HEADER in options.get("headers", ()):
            options["headers"] = {name: value for name, value in options["headers"].items() if name != HEADER}
        parent = app.current_worker_task
        if parent:
            options.setdefault("parent_id", parent.request.id)
            options.setdefault("root_id", parent.request.root_id or parent.request.id)
        data = {
            "task": task,
            "args": args,
            "kwargs": kwargs,
            "queue": options.pop("queue", None),
            "options": options,
        }
        call = Call.model_validate(data)
        call.check_savable()
        call_json = encode_call(call.to_data())
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidInput(f"The call of {task} is refused: {explain(error)}") from None
    parent_id = options.get("parent_id") and as_name(options["parent_id"])
    return OneShot(
        run_id, call, call_json, wait if when is None else when, parent_id, attempt, expires_in, lock_key
    )


def _wait_in(countdown: Any, eta: Any) -> datetime | timedelta:
    if countdown or not eta:
        return parse_duration(max(countdown or 0, 0))
    moment: datetime = maybe_iso8601(eta)
    return to_utc(moment, get_zone("UTC"))  # Celery reads a naive eta as UTC


def call(context: Context, shot: OneShot, is_id_given: bool, joins: bool) -> str | None:
    """Store the call and, if it is due, publish it. Returns its run's id, or None if that is handed on."""
    try:
        return _call(context, shot, is_id_given, joins)
    except one_shots.IdTaken:
        if shot.parent_id is None:
            raise
    # A chain that is called twice gives its last step the same id, and a worker has no caller to tell.
    return _call(context, replace(shot, run_id=str(uuid.uuid4())), False, joins)


def _call(context: Context, shot: OneShot, is_id_given: bool, joins: bool) -> str | None:
    store = context.store_for_new_runs()
    draft = None
    if signals.before_task_publish.receivers and shot.call.task in context.app.tasks:
        draft = Draft(context.app, shot, store.clock.now())
        shot = draft.shot_with_headers()
    run_id, batch = store.write(one_shots.call, shot, is_id_given, joins)
    if batch and batch.runs:
        receipt = outbox.Receipt()
        try:
            with context.producers.borrowing() as producer:
                Publisher(context, draft=draft).publish(batch, producer, receipt)
        except BrokerUnavailable as error:
            logger.warning(
                "Run %s is stored, and beat will send it when the broker is back: %s", run_id, error
            )
        # The call is stored, so it must not look failed. Beat sends it again if its lease lapses.
        with suppress(StoreError):
            store.write(outbox.settle, batch, receipt)
        for outcome in receipt.refused.values():
            raise InvalidInput(f"The call of {shot.call.task} could not be published: {outcome.error}")
    return run_id
