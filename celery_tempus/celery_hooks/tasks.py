"""What Celery knows of a task and keeps private."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from celery import Celery, Task, _state, current_app
from celery.app import trace
from celery.canvas import Signature

from celery_tempus.celery_hooks.versions import VERSION


def argument_check(task: Task | None) -> Callable[..., object] | None:
    """The function with which `.delay()` checks arguments. No public one checks without publishing."""
    return getattr(task, "__header__", None) if task is not None and task.typing else None


def is_bound(task: Task) -> bool:
    """Whether the task has `bind=True`. Celery tells by this too, when it calls an errback."""
    return isinstance(getattr(task, "__header__", None), partial)


def takes_pydantic_models(task: Task) -> bool:
    """Whether `.delay()` takes models, as since Celery 5.7. `pydantic=True` leaves no public trace."""
    return getattr(task, "_dump_pydantic_arguments", None) is not None


def dump_pydantic_arguments(
    task: Task | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """The arguments as `apply_async` would send them, which it does only on its way to publishing."""
    if task is not None and takes_pydantic_models(task):
        args, kwargs = task._dump_pydantic_arguments(args, kwargs)
    return args, kwargs


def options_method(task: Task) -> Callable[..., Any]:
    """The method that gives `apply_async` a task's options. It is private, yet people override it."""
    method: Callable[..., Any] = task._get_exec_options
    return method


def own_function(task: Task) -> Callable[..., Any]:
    """The task's body. `run` is a wrapper of it under `autoretry_for`."""
    function: Callable[..., Any] = getattr(task, "_orig_run", task.run)
    return function


def decorated_function(task: Task) -> Callable[..., Any] | None:
    """The function that `@app.task` was given. `run` may be a wrapper that lacks its attributes."""
    # Before Celery 5.7 it is `__wrapped__`, which may be a method or a wrapper, with the same attributes.
    return getattr(task, "_decorated_fun", None) or getattr(task, "__wrapped__", None)


def is_made_by_decorator(task: Task) -> bool:
    """Nothing public tells a decorator's class, which holds the options, from one that was written out."""
    return bool(getattr(task, "_decorated", False))


def ignores_result(task: Task | None) -> bool | None:
    """The header that Celery gives a task's message. Since 5.7 it leaves an unknown task to the worker."""
    ignores: bool | None = getattr(task, "ignore_result", None if VERSION >= (5, 7) else False)
    return ignores


def repr_levels(app: Celery) -> int | None:
    """How deep Celery's text of a message's arguments goes. It is a setting since 5.7."""
    levels: int | None = app.conf.task_repr_maxlevels if VERSION >= (5, 7) else 3
    return levels


def is_redelivered_after_timeout(task: Task) -> bool:
    """Whether Celery requeues a message whose task it has killed at the time limit. 5.4 never does."""
    acknowledges = task.acks_on_timeout if VERSION >= (5, 7) else task.acks_on_failure_or_timeout
    return bool(VERSION >= (5, 5) and task.acks_late and not acknowledges)


def retries_when_lost(task: Task) -> bool:
    """The option `retry_on_worker_lost`, which has a default only since Celery 5.7."""
    return bool(getattr(task, "retry_on_worker_lost", False))


def rebuild_tracer(task: Task, hostname: str) -> None:
    """Make a worker use the task's present methods. Its tracer has kept those that it had at start."""
    task.__trace__ = trace.build_tracer(task.name, task, task.app.loader, hostname, app=task.app)


def with_current_task(function: Callable[[], Any]) -> Callable[[], Any]:
    """Let a function see this thread's running task from another thread. Celery keeps it for each thread."""
    task = _state.get_current_worker_task()
    if task is None:
        return function
    request = task.request

    def call() -> Any:
        _state.push_current_task(task)
        task.request_stack.push(request)
        try:
            return function()
        finally:
            task.request_stack.pop()
            _state.pop_current_task()

    return call


def app_behind_current_app() -> Celery:
    """`current_app` is a proxy, which follows whichever app a task makes next."""
    return current_app._get_current_object()


def task_of(signature: Signature) -> Task | None:
    """The task that made a signature. The public `type` would finalize the app to look a name up."""
    return signature._type
