"""Runs a task's own `apply_async` and keeps the messages that it makes, in place of publishing them.

It may send one message, several or none, and must run once for each attempt. So each message is stored
as a run, and sending it again publishes what was stored.
"""

from __future__ import annotations

import base64
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from celery import Celery, Task

from celery_tempus.broker import sealing
from celery_tempus.broker.publishing.argument_text import hide_secrets
from celery_tempus.broker.publishing.run_producer import RunProducer
from celery_tempus.engine.runs.outbox import OutboxRun
from celery_tempus.model import codec
from celery_tempus.model.message import TaskMessage

Publishing = tuple[Any, dict[str, Any]]  # the arguments of `Producer.publish`

_DUPLICATE_ERRORS = ("celery_once.tasks.AlreadyQueued", "celery_singleton.exceptions.DuplicateTaskError")
_recorder: ContextVar[Recorder | None] = ContextVar("celery_tempus.recorder", default=None)


def has_custom_apply_async(task: Task) -> bool:
    owner = next(place for place in (task, *type(task).__mro__) if "apply_async" in vars(place))
    return owner is task or owner.__module__.partition(".")[0] not in ("celery", "celery_tempus")


def means_duplicate(error: Exception) -> bool:
    """Whether celery-once or celery-singleton has raised this, as their way of declining to send."""
    return _is_one_of(error, _DUPLICATE_ERRORS)


def is_celery_singleton(task: Task | None) -> bool:
    return _is_one_of(task, ("celery_singleton.singleton.Singleton",))


def _is_one_of(value: object, class_names: tuple[str, ...]) -> bool:
    return any(f"{kind.__module__}.{kind.__name__}" in class_names for kind in type(value).__mro__)


def is_recording(task: Task) -> bool:
    """Whether a call of this task is the publishing of a run that exists."""
    recorder = _recorder.get()
    return recorder is not None and recorder.run.task == task.name


class Recorder:
    """Stands in for the producer. Events pass through it, and task messages stay in `messages`."""

    def __init__(self, app: Celery, run: OutboxRun, run_producer: RunProducer) -> None:
        self.run = run
        self.messages: list[Publishing] = []
        self._app = app
        self._run_producer = run_producer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run_producer, name)

    def publish(self, body: Any, **options: Any) -> None:
        if options.get("correlation_id"):
            self.messages.append((body, {**options, "headers": dict(options["headers"])}))
        else:
            self._run_producer.publish(body, **options)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Also catch the messages of code that does not pass its producer on."""
        if "producer_or_acquire" not in vars(self._app):
            self._app.producer_or_acquire = _preferring_the_recorder(self._app.producer_or_acquire)
        token = _recorder.set(self)
        try:
            yield
        finally:
            _recorder.reset(token)

    def with_their_own_ids(self, given_id: str) -> list[Publishing]:
        """The messages, each under an id of its own. The first one is the run's.

        That has `given_id`, which is the run's id unless its entry has a `task_id` among its options.
        """

        def how_unlike_the_run(message: Publishing) -> tuple[bool, bool]:
            return as_task_message(*message).task != self.run.task, message[1]["correlation_id"] != given_id

        renamed: dict[str, Publishing] = {}
        for body, options in sorted(self.messages, key=how_unlike_the_run):
            task_id = options["correlation_id"] if renamed else given_id
            task_id = str(uuid.uuid4()) if task_id in renamed else task_id
            renamed[task_id] = _under_id(task_id, body, options)
        return list(renamed.values())


def as_task_message(body: Any, options: dict[str, Any]) -> TaskMessage:
    return TaskMessage.read(body, options["headers"], options["serializer"])


def _preferring_the_recorder(stock: Callable[..., Any]) -> Callable[..., Any]:
    return lambda producer=None, *args, **kwargs: stock(producer or _recorder.get(), *args, **kwargs)


def _under_id(task_id: str, body: Any, options: dict[str, Any]) -> Publishing:
    old, headers = options["correlation_id"], options["headers"]
    headers = {**headers, **{name: task_id for name in ("id", "root_id") if headers.get(name) == old}}
    body = {**body, "id": task_id} if isinstance(body, dict) else body
    return body, {**options, "correlation_id": task_id, "headers": headers}


def encode_message(app: Celery, attempt: int, body: Any, options: dict[str, Any]) -> str:
    """A message as its run's row holds it. Raises ValueError."""
    hide_secrets(options["headers"], body, app)
    content = sealing.serialize(body, options)
    stored = {
        **options,
        "content_type": content.content_type,
        "content_encoding": content.content_encoding,
        "exchange": getattr(options.get("exchange"), "name", options.get("exchange")),
        "declare": [queue.name for queue in options.get("declare") or ()],
    }
    return codec.encode([attempt, base64.b64encode(content.body).decode(), stored])


def stored_message(app: Celery, run: OutboxRun) -> Publishing | None:
    """The message that was made for the run's present attempt, if there is one."""
    if run.message_json is None:
        return None
    attempt, body, options = codec.decode(run.message_json)
    if attempt != run.attempt:
        return None
    return base64.b64decode(body), {
        **options,
        "declare": [app.amqp.queues[name] for name in options["declare"]],
    }
