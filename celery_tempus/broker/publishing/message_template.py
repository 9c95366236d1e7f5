"""Repeats a message that Celery has made, for further runs that differ only in their id and arguments.

Routing and building a message is most of a burst's time. It is skipped only where no code could tell: any
publish signal, router function, patched or overridden method sends every run through Celery.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

from celery import Celery, Task, signals
from celery.app.routes import MapRoute

from celery_tempus.broker.publishing.argument_text import text_of
from celery_tempus.celery_hooks import tasks as hooks

_SIGNALS = (signals.before_task_publish, signals.after_task_publish, signals.task_sent)


def _is_celerys(method: Any) -> bool:
    # Judged by exact types and the code's own module, since a wrapper imitates every other mark.
    function = method.__func__ if type(method) is MethodType else method
    return type(function) is FunctionType and function.__globals__.get("__name__", "").startswith(
        "celery.app."
    )


def is_unwatched(app: Celery) -> bool:
    """Whether no tracer has hooked into publishing, which it may do at any time."""
    is_patched = not (_is_celerys(app.send_task) and _is_celerys(Task.apply_async))
    return not (is_patched or any(signal.receivers for signal in _SIGNALS))


def can_repeat(app: Celery, task: Task | None, options: Mapping[str, Any]) -> bool:
    """Whether `Task.apply_async` would make the same message again, with no code of the app's involved."""
    amqp = app.amqp
    methods = [amqp.create_task_message, amqp.send_task_message, amqp.router.route]
    methods += [amqp.router.lookup_route, amqp.router.query_router]
    if task is not None:
        methods += [task.shadow_name, hooks.options_method(task)]
    return (
        is_unwatched(app)
        and all(map(_is_celerys, methods))
        and all(type(route) is MapRoute for route in amqp.router.routes)
        and not options.keys() & {"argsrepr", "kwargsrepr", "expiration"}  # a route may set these
        and not (app.conf.task_send_sent_event or app.conf.task_always_eager or app.conf.task_protocol != 2)
        and (task is None or (not hooks.takes_pydantic_models(task) and task.expires is None))
    )


class MessageTemplate:
    """A message that Celery has made, to be filled with other runs' ids and arguments."""

    def __init__(self, app: Celery, task: Task | None, body: Any, options: Mapping[str, Any]) -> None:
        """`body` and `options` are what Celery gave the producer, before kombu has touched them."""
        self._check = hooks.argument_check(task)
        self._embedded = body[2]
        self._options = options
        root_id = options["headers"]["root_id"]
        self._root_id = None if root_id == options["correlation_id"] else root_id  # that of a step's workflow
        self._sizes = app.amqp.argsrepr_maxsize, app.amqp.kwargsrepr_maxsize
        self._levels = hooks.repr_levels(app)

    def fill(self, run_id: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        if self._check:
            self._check(*args, **kwargs)
        args = args or ()
        headers = {
            **self._options["headers"],
            "id": run_id,
            "root_id": self._root_id or run_id,
            "argsrepr": text_of(args, self._sizes[0], self._levels) if args else "()",
            "kwargsrepr": text_of(kwargs, self._sizes[1], self._levels) if kwargs else "{}",
        }
        return (args, kwargs, self._embedded), {**self._options, "correlation_id": run_id, "headers": headers}
