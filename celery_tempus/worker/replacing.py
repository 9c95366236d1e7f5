"""`self.replace(...)` in a tracked run: the replacement becomes that run's steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from celery import Celery, Task
from celery.app import trace
from celery.exceptions import Ignore
from kombu.common import Broadcast

from celery_tempus.context import Context
from celery_tempus.engine.cluster import queues
from celery_tempus.errors import NoRetry, StoreError
from celery_tempus.model import codec
from celery_tempus.model.arguments import check_steps
from celery_tempus.model.bodies import serializer_of
from celery_tempus.model.call import ROUTING, call_of
from celery_tempus.model.canvas import CanvasError, Part, steps_of
from celery_tempus.model.outcome import Replacement
from celery_tempus.model.signatures import as_data, has_task_ids, read_canvas
from celery_tempus.worker.current import Running, running

REPLACED = "Replaced by new task"  # Celery's own words
_CANVAS = ("chain", "chord", "group", "callbacks", "errbacks")


def diverted(task: Task, replace: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a task's `replace`. Celery's own would publish the replacement before it raises."""

    @wraps(replace)
    def divert(sig: Any) -> Any:
        attempt, request = running.get(), task.request
        if attempt is None or request.id != attempt.row.id or request.is_eager:
            return replace(sig)
        try:
            if not attempt.row.workflow_id and _stays_with_celery(task, sig):
                return replace(sig)
            attempt.replacement = _replacement(task.app, attempt, sig)
        except CanvasError as error:
            raise NoRetry(f"Its replacement is refused: {error}") from None
        raise Ignore(REPLACED)

    return divert


def _replacement(app: Celery, attempt: Running, signature: Any) -> Replacement:
    canvas, steps = read_canvas(signature, is_replacement=True)
    check_steps(app, canvas)
    call_json = codec.encode_nested({**call_of(attempt.row).to_data(), "workflow": canvas})
    return Replacement(call_json, steps)


def _stays_with_celery(task: Task, signature: Any) -> bool:
    """Whether Celery runs a canvas around this task, or the replacement might not work as steps."""
    if any(getattr(task.request, name, None) for name in _CANVAS) or trace.task_has_custom(
        task, "on_replace"
    ):
        return True
    app, steps = task.app, [placed.step for placed in steps_of(as_data(signature))]
    if any(serializer_of(app, step["task"], step.get("options", {})) != "json" for step in steps):
        return True  # rows pass results on as JSON, which could change them
    if has_task_ids(signature):
        return True  # someone may be waiting for those results, and steps get other ids
    store = Context.of(app).store
    if store.tracks_every_queue:
        return False
    try:
        tracking = store.read(queues.tracking)
    except StoreError:
        return True
    return not all(queue and tracking.covers(queue) for queue in _queues_of(app, steps))


def _queues_of(app: Celery, steps: list[Part]) -> set[str | None]:
    found: dict[str, str | None] = {}
    for step in steps:
        given = {"queue": step.get("queue"), **step.get("options", {})}
        routing = {name: given[name] for name in ROUTING if given.get(name)}
        if (key := f"{_route_name(step)} {routing}") not in found:
            found[key] = _queue_of(app, step, routing)
    return set(found.values())


def _route_name(step: Part) -> str:
    return str(step.get("options", {}).get("route_name") or step["task"])


def _queue_of(app: Celery, step: Part, routing: dict[str, Any]) -> str | None:
    task = app.tasks.get(step["task"])
    own = {name: getattr(task, name) for name in ROUTING if getattr(task, name, None)}
    arguments = step.get("args", ()), step.get("kwargs", {})
    route = app.amqp.router.route({**own, **routing}, _route_name(step), *arguments, task)
    queue = route.get("queue")
    is_elsewhere = isinstance(queue, Broadcast) or (
        route.get("exchange") and "queue" not in {**own, **routing}
    )
    return None if queue is None or is_elsewhere else str(queue.name)
