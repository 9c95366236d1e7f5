"""`@scheduled`, which works above or below `@app.task` and `@shared_task`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from celery import Celery, Task
from celery.local import PromiseProxy, Proxy

from celery_tempus.celery_hooks.tasks import decorated_function
from celery_tempus.model.job import as_job

T = TypeVar("T")
Fields = dict[str, Any]

_MARK = "_tempus_jobs"
# Touching a task's proxy would finalize its app while modules are still being imported.
_on_proxies: list[tuple[Any, Fields]] = []


def scheduled(schedule: Any = None, **fields: Any) -> Callable[[T], T]:
    """Declare a job for this task. Takes the fields of `Job`; `name` defaults to the task's name."""
    if type(schedule) in (Proxy, PromiseProxy) or callable(schedule):
        raise TypeError('@scheduled needs its brackets: @scheduled("0 3 * * *") or @scheduled().')
    if "task" in fields:
        raise TypeError("@scheduled takes no `task`: the job runs the task that it decorates.")
    if schedule is not None:
        fields["schedule"] = schedule
    as_job({"name": "@scheduled", "task": "task", **fields})  # a mistake is raised on its own line

    def declare(target: T) -> T:
        if type(target) in (Proxy, PromiseProxy):
            _on_proxies.append((target, fields))
        else:
            setattr(target, _MARK, [*vars(target).get(_MARK, ()), fields])
        return target

    return declare


def declared_on_tasks(app: Celery) -> Iterator[tuple[Fields, str]]:
    """Yield the fields of each job that `@scheduled` declares for this app, with its task's module."""
    found: list[tuple[Task, Fields]] = []
    for task in list(app.tasks.values()):
        for marked in (task, type(task), decorated_function(task)):
            found += [(task, fields) for fields in getattr(marked, "__dict__", {}).get(_MARK, ())]
    for proxy, fields in _on_proxies:
        task = _task_behind(proxy, app)
        if task is not None:
            found.append((task, fields))
    seen = set()
    for task, fields in found:
        origin = type(task).__module__
        # A module that is imported twice declares the same job twice, and means it once.
        if (key := (task.name, repr(fields))) not in seen:
            seen.add(key)
            yield {"name": task.name, **fields, "task": task.name}, origin


def _task_behind(proxy: Any, app: Celery) -> Task | None:
    try:
        is_ours = type(proxy) is Proxy or proxy.app is app
        return app.tasks.get(proxy.name) if is_ours else None
    except (KeyError, RuntimeError):
        return None  # it belongs to another app, which is not ready to be asked
