"""`@scheduled`, which works above or below `@app.task` and `@shared_task`, and on a signature or a canvas."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from celery import Celery, Task
from celery.canvas import Signature
from celery.local import PromiseProxy, Proxy

from celery_tempus.celery_hooks.tasks import app_behind_current_app, decorated_function
from celery_tempus.model.job import as_job
from celery_tempus.model.signatures import as_data, is_canvas

T = TypeVar("T")
Fields = dict[str, Any]

_MARK = "_tempus_jobs"
# Touching a task's proxy would finalize its app while modules are still being imported.
_on_proxies: list[tuple[Any, Fields]] = []
# By the app of the signature, each with the module that declares it.
_on_signatures: WeakKeyDictionary[Celery, list[tuple[Fields, str]]] = WeakKeyDictionary()
_marked: WeakSet[Any] = WeakSet()


def scheduled(schedule: Any = None, **fields: Any) -> Callable[[T], T]:
    """Declare a job for the task that it decorates. Beat stores the job when it starts.

    It takes the fields of `Job`, and `name` defaults to the task's name. It goes above or below `@app.task`.
    To schedule a signature, chain, group or chord, call it: `scheduled("@daily",
    name="nightly")(chain(...))`.
    """
    if type(schedule) in (Proxy, PromiseProxy) or callable(schedule):
        raise TypeError('@scheduled needs its brackets: @scheduled("0 3 * * *") or @scheduled().')
    for field in fields.keys() & {"task", "workflow"}:
        raise TypeError(f"@scheduled takes no `{field}`: the job runs what it decorates.")
    if schedule is not None:
        fields["schedule"] = schedule
    as_job({"name": "@scheduled", "task": "task", **fields})  # a mistake is raised on its own line

    def declare(target: T) -> T:
        if type(target) in (Proxy, PromiseProxy):
            _on_proxies.append((target, fields))
        elif isinstance(target, Signature):
            caller = inspect.currentframe().f_back  # type: ignore[union-attr]
            _declare_signature(target, fields, caller.f_globals.get("__name__", "") if caller else "")
        else:
            setattr(target, _MARK, [*vars(target).get(_MARK, ()), fields])
            _marked.add(target)
        return target

    return declare


def _declare_signature(signature: Signature, fields: Fields, module: str) -> None:
    if is_canvas(signature) or signature.options.keys() & {"link", "link_error"}:
        if is_canvas(signature) and "name" not in fields:
            raise TypeError('A canvas has no name of its own, so give one: scheduled(..., name="nightly").')
        job = as_job({"name": signature.task, **fields, "workflow": signature})
        declared = {"name": job.name, **fields, "workflow": job.workflow}
    else:
        call = {field: value for field, value in as_data(signature).items() if value and field != "immutable"}
        declared = {"name": signature.task, **call, **fields}
    app = app_behind_current_app() if type(signature.app) is Proxy else signature.app
    _on_signatures.setdefault(app, []).append((declared, module))


def declared_jobs(app: Celery) -> Iterator[tuple[Fields, str]]:
    """Yield the fields of each job that `scheduled` declares for this app, with its module."""
    yield from declared_on_tasks(app)
    seen = []
    for owner, declared in list(_on_signatures.items()):
        # A shared task's signature that is made before the app has Celery's stand-in for one.
        for job in declared if owner is app or owner.main == "default" else ():
            if job not in seen:  # as from a module that is imported twice
                seen.append(job)
                yield job


def declared_on_no_task(app: Celery) -> list[str]:
    """Name the functions that `@scheduled` decorates and that are no tasks of this app."""

    def name_of(marked: Any) -> str:
        return f"{marked.__module__}.{getattr(marked, '__qualname__', type(marked).__name__)}"

    places = [marked for task in list(app.tasks.values()) for marked in _places(task) if marked is not None]
    found = {id(fields) for marked in places for fields in getattr(marked, "__dict__", {}).get(_MARK, ())}
    unfound = {
        name_of(marked) for marked in list(_marked) if not found.issuperset(map(id, vars(marked)[_MARK]))
    }
    return sorted(
        unfound - {name_of(marked) for marked in places if _MARK in getattr(marked, "__dict__", {})}
    )


def _places(task: Task) -> tuple[Any, ...]:
    return task, type(task), decorated_function(task)


def declared_on_tasks(app: Celery) -> Iterator[tuple[Fields, str]]:
    """Yield those that it declares on tasks, each with its task's module."""
    found: list[tuple[Task, Fields]] = []
    for task in list(app.tasks.values()):
        for marked in _places(task):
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
