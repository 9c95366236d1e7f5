"""A call's message, made in the caller before the call is stored.

Receivers of `before_task_publish` add headers from the caller's context, such as a tenant or a trace.
Beat has no such context, so the row must hold them for every message that it sends.
"""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from typing import Any

from celery import Celery, Task

from celery_tempus.broker.publishing.options import arguments_for, options_for
from celery_tempus.engine.runs.one_shots import OneShot
from celery_tempus.errors import InvalidInput
from celery_tempus.model.call import decode_call, encode_call
from celery_tempus.model.message import custom_headers


class PreparedMessage:
    """Has Celery make a call's message, and keeps it in place of publishing it."""

    def __init__(self, app: Celery, shot: OneShot, now: datetime) -> None:
        self.messages: list[tuple[Any, dict[str, Any]]] = []  # the task's, and any event about it
        self._shot = shot
        call = shot.call  # which has the caller's own objects
        expires_at = call.expiry(now) if shot.expires_in is None else now + shot.expires_in
        self.run = run = shot.as_outbox_run(now, expires_at)
        task = app.tasks[call.task]
        with app.connection_for_write() as self.connection:  # never opened
            options = options_for(run, call, call.options, task, now)
            Task.apply_async(
                task, arguments_for(run, call.args, call.options), call.kwargs, producer=self, **options
            )

    def publish(self, body: Any, **options: Any) -> None:
        self.messages.append((body, options))

    def shot_with_headers(self) -> OneShot:
        """The call, with the headers that signals' receivers have added to its message."""
        added = custom_headers(self.messages[0][1]["headers"])
        if not added:
            return self._shot
        headers = {**self._shot.call.options.get("headers", {}), **added}
        call = decode_call(self._shot.call_json).to_data()
        try:
            call_json = encode_call({**call, "options": {**call.get("options", {}), "headers": headers}})
        except ValueError as error:
            raise InvalidInput(f"The call of {call['task']} is refused: {error}") from None
        return replace(self._shot, call_json=call_json)
