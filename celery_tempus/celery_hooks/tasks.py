"""What Celery knows of a task and keeps private."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from celery import Celery, Task, current_app
from celery.app import trace


def argument_check(task: Task | None) -> Callable[..., object] | None:
    """The function with which `.delay()` checks arguments. No public one checks without publishing."""
    return getattr(task, "__header__", None) if task is not None and task.typing else None


def takes_pydantic_models(task: Task) -> bool:
    """The option `pydantic=True` leaves no public trace on a task."""
    return task._dump_pydantic_arguments is not None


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
    return getattr(task, "_decorated_fun", None)


def is_made_by_decorator(task: Task) -> bool:
    """Nothing public tells a decorator's class, which holds the options, from one that was written out."""
    return bool(getattr(task, "_decorated", False))


def rebuild_tracer(task: Task, hostname: str) -> None:
    """Make a worker use the task's present methods. Its tracer has kept those that it had at start."""
    task.__trace__ = trace.build_tracer(task.name, task, task.app.loader, hostname, app=task.app)


def app_behind_current_app() -> Celery:
    """`current_app` is a proxy, which follows whichever app a task makes next."""
    return current_app._get_current_object()
