"""A call's message, made in the caller before the call is stored.

Receivers of `before_task_publish` add headers from the caller's context, such as a tenant or a trace.
Beat has no such context, so the row must hold them for every message that it sends.
"""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from celery import Celery, Task
from kombu import Connection

from celery_tempus.broker.publishing.message_template import MessageTemplate, can_repeat, is_unwatched
from celery_tempus.broker.publishing.options import arguments_for, options_for
from celery_tempus.engine.runs.one_shots import OneShot
from celery_tempus.engine.runs.outbox import OutboxRun
from celery_tempus.errors import InvalidInput
from celery_tempus.model.call import decode_call, encode_call
from celery_tempus.model.message import custom_headers

_TEMPLATES_KEPT_FOR = 1.0


@dataclass(slots=True)
class PreparedMessage:
    """Stands in for the producer while Celery makes a call's message, and keeps it."""

    shot: OneShot
    run: OutboxRun
    connection: Connection  # never opened
    messages: list[tuple[Any, dict[str, Any]]] = field(default_factory=list)  # the task's, and any event
    added_headers: dict[str, Any] = field(default_factory=dict)

    def publish(self, body: Any, **options: Any) -> None:
        self.messages.append((body, options))

    def shot_with_headers(self) -> OneShot:
        """The call, with the headers that signals' receivers have added to its message."""
        if not self.added_headers:
            return self.shot
        headers = {**self.shot.call.options.get("headers", {}), **self.added_headers}
        call = decode_call(self.shot.call_json).to_data()
        try:
            call_json = encode_call({**call, "options": {**call.get("options", {}), "headers": headers}})
        except ValueError as error:
            raise InvalidInput(f"The call of {call['task']} is refused: {error}") from None
        return replace(self.shot, call_json=call_json)


class MessagePreparer:
    """Makes the messages of an app's calls. A rush of calls without options repeats the first one's."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._templates: dict[Any, MessageTemplate] = {}
        self._forget_at = float("-inf")

    @cached_property
    def _connection(self) -> Connection:
        return self._app.connection_for_write()

    def prepare(self, shot: OneShot, now: datetime) -> PreparedMessage:
        app, call = self._app, shot.call  # which has the caller's own objects
        expires_at = call.expiry(now) if shot.expires_in is None else now + shot.expires_in
        run, task = shot.as_outbox_run(now, expires_at), app.tasks[call.task]
        prepared, args = (
            PreparedMessage(shot, run, self._connection),
            arguments_for(run, call.args, call.options),
        )
        is_simple = not (call.options or expires_at) and shot.attempt == 1
        if time.monotonic() > self._forget_at:
            self._templates, self._forget_at = {}, time.monotonic() + _TEMPLATES_KEPT_FOR
        # A message names its process and, for the reply, its thread.
        shape = task, task.ignore_result, call.queue, app.amqp.router, os.getpid(), app.thread_oid
        if is_simple and (template := self._templates.get(shape)) and is_unwatched(app):
            prepared.messages.append(template.fill(run.id, args, call.kwargs))
            return prepared
        options = options_for(run, call, call.options, task, now)
        Task.apply_async(task, args, call.kwargs, producer=prepared, **options)
        body, made = prepared.messages[0]
        prepared.added_headers = custom_headers(made["headers"])
        if is_simple and not prepared.added_headers and can_repeat(app, task, made):
            self._templates[shape] = MessageTemplate(
                app, task, body, {**made, "headers": {**made["headers"]}}
            )
        return prepared
