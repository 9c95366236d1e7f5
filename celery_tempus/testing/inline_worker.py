"""Runs messages on the test's own thread, through Celery's tracer and the worker's `execute_run`."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import Any

from celery import Task
from celery.app import trace
from celery.exceptions import NotRegistered
from celery.result import denied_join_result
from celery.worker.request import Request
from celery.worker.strategy import proto1_to_proto2
from kombu import Message
from kombu.serialization import prepare_accept_content

from celery_tempus.celery_hooks.sandboxing import make_current, restore_later, trace_as_a_worker
from celery_tempus.context import Context
from celery_tempus.engine.runs import claims
from celery_tempus.model.outcome import failure
from celery_tempus.model.run_header import RunHeader
from celery_tempus.testing.broker import Broker
from celery_tempus.worker import execution, strategy, task_wrapper
from celery_tempus.worker.store_calls import StoreCalls
from celery_tempus.worker.unsealing import Envelope, envelope_of, opened

_NAME = "sandbox"


class InlineWorker:
    """The sandbox's worker, unless Celery's test worker is running."""

    def __init__(self, context: Context, broker: Broker) -> None:
        self._app = context.app
        self._store = context.store
        self._broker = broker

    def work(self) -> bool:
        """Run the messages that are due, but not those that they send. False if there were none."""
        messages = islice(iter(self._broker.take, None), len(self._broker))
        has_worked = False
        for message in messages:
            self._receive(message)
            has_worked = True
        return has_worked

    def _receive(self, sealed: Message) -> None:
        message, form = opened(sealed), {}
        message.accept = prepare_accept_content(self._app.conf.accept_content)
        envelope = envelope_of(message)
        if "task" not in message.headers:
            fields = proto1_to_proto2(message, message.decode())
            form = dict(zip(("body", "headers", "decoded", "utc"), fields, strict=True))
        name = form.get("headers", message.headers)["task"]
        if name in self._app.tasks:
            with ExitStack() as stack, denied_join_result():
                make_current(stack, self._app)
                _act_as_worker(stack, self._app.tasks[name])
                self._run(Request(message, app=self._app, hostname=_NAME, **form), envelope)
        elif envelope:
            outcome = failure(
                NotRegistered(name), traceback=None, reason=f"The app has no task named {name}."
            )
            self._store.write(claims.refuse, _new_claim_request(envelope.run_header), outcome)

    def _run(self, request: Request, envelope: Envelope | None) -> None:
        tracer = partial(trace.trace_task_ret, app=self._app)
        content = (request.body, request.content_type, request.content_encoding)
        call = (request.name, request.id, request.request_dict, *content)
        if envelope is None:
            tracer(*call)
            return
        if envelope.origin:
            envelope.origin.restore_times(request.request_dict)
        claim_request = _new_claim_request(
            envelope.run_header, **strategy.TaskOptions(request.task).for_claim(request)
        )
        calls = StoreCalls(self._store, self._store.write, lambda: False, _AtOnce())
        calls.open(strategy.claim_for(self._store, claim_request, envelope, request.message))
        if execution.execute_run(tracer, calls, claim_request, None, *call).traced is None:
            self._store.write(claims.give_back, claim_request)


class _AtOnce(Executor):
    """Runs each call on the caller's own thread."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


def _new_claim_request(run_header: RunHeader, **about_task: Any) -> claims.ClaimRequest:
    return claims.ClaimRequest(run_header, uuid.uuid4().hex, _NAME, _NAME, **about_task)


def _act_as_worker(stack: ExitStack, task: Task) -> None:
    """A worker changes its tasks for good. Here that lasts one message, so a test can mock between two."""
    for name in ("run", "before_start", "signature_from_request", "replace", task_wrapper.IS_WRAPPED):
        restore_later(stack, task, name)
    restore_later(stack, type(task), "__call__")
    trace_as_a_worker(stack, task)
