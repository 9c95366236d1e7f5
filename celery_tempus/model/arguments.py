"""Checking arguments against a task that this process knows."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from celery import Celery, Task
from celery.app.trace import task_has_custom

from celery_tempus.celery_hooks.tasks import (
    argument_check,
    dump_pydantic_arguments,
    own_function,
    takes_pydantic_models,
)
from celery_tempus.model import codec
from celery_tempus.model.bodies import serializer_of
from celery_tempus.model.canvas import CanvasError, Part, is_mutable, steps_of
from celery_tempus.model.fields import did_you_mean
from celery_tempus.model.job import Job, refusal
from celery_tempus.model.limit import Limit
from celery_tempus.model.limit_keys import call_error

_NOT_FOR_JOBS = {
    "task_id": "each run has an id of its own",
    "eta": "a job's time is its schedule; use At(...) for one instant",
    "expire_seconds": "use the job's field `expires`",
    "args": "it is a field of the job",
    "kwargs": "it is a field of the job",
}
_OPTIONS = (
    *("queue", "exchange", "routing_key", "priority", "countdown", "expires", "expiration", "headers"),
    *("serializer", "compression", "time_limit", "soft_time_limit", "ignore_result", "link", "link_error"),
    *("shadow", "retry", "retries", "retry_policy", "delivery_mode", "argsrepr", "kwargsrepr"),
)


def _why_it_cannot_run(task: Task | None) -> str | None:
    if task is None or task_has_custom(task, "__call__"):  # which may run an event loop
        return None
    function = own_function(task)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        return f"{task.name} is an `async def`, which Celery never awaits; use asyncio.run() in a `def`"
    if inspect.isgeneratorfunction(function):
        return f"{task.name} has a `yield`, so calling it runs none of its body"
    return None


def argument_error(task: Task | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Return why the task cannot be called so, or None. It includes the check that `.delay()` makes."""
    if problem := _why_it_cannot_run(task):
        return problem
    header = argument_check(task)
    if task is None or header is None:
        return None
    try:
        header(*args, **kwargs)
    except TypeError as error:
        return f"the arguments do not fit the task {task.name}: {error}"
    return None


def checked(app: Celery, job: Job) -> Job:
    """Return the job with its arguments as `.delay()` would send them, pydantic models as their data.

    Raises InvalidInput if its options are wrong, or its arguments do not fit its task.
    """
    _check(app, job)
    task, serializer = app.tasks.get(job.task), serializer_of(app, job.task, job.options)
    if task is not None and serializer != "pickle" and takes_pydantic_models(task):
        args, kwargs = dump_pydantic_arguments(task, job.args, job.kwargs)
        dumped = {"args": list(args), "kwargs": dict(kwargs)}
        job = job.model_copy(update={field: value for field, value in dumped.items() if value})
    for field in ("args", "kwargs") if serializer != "json" else ():
        if not codec.comes_back_the_same(getattr(job, field)):
            why = f"a job is stored as JSON, which would change what {serializer} keeps"
            raise refusal(job.name, ValueError(f"{field}: {why}; use lists, and text as keys"))
    return job


@lru_cache(maxsize=256)
def _misspelling(option: str) -> str | None:
    """Celery sends an option that it does not know as a property of the message, without a word."""
    if option not in _OPTIONS and difflib.get_close_matches(option, _OPTIONS, cutoff=0.85):
        return f"options: unknown option {option!r}{did_you_mean(option, _OPTIONS)}"
    return None


def check_steps(
    app: Celery, canvas: Part, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
) -> None:
    """Raise CanvasError if a step could not be called. `args` and `kwargs` are for the first steps."""
    for path, step, gets in steps_of(canvas):
        task, options = app.tasks.get(step["task"]), step.get("options", {})
        own = step.get("args", []), step.get("kwargs", {})
        given = own
        if is_mutable(step):
            given = (
                ([*args, *own[0]], {**own[1], **(kwargs or {})})
                if gets == "arguments"
                else ([None, *own[0]], own[1])
            )
        problem = argument_error(task, *given)
        if problem and gets == "failure" and is_mutable(step):
            problem = argument_error(task, [None, None, *given[0]], given[1])
        if (
            serializer := serializer_of(app, step["task"], options)
        ) != "json" and not codec.comes_back_the_same(list(own)):
            problem = f"a step is stored as JSON, which would change what {serializer} keeps"
        if step.get("limits") and (
            wrong := call_error(task, [*map(Limit.model_validate, step["limits"])], own[1])
        ):
            problem = f"limits: {wrong}"
        if problem := problem or next(filter(None, map(_misspelling, options)), None):
            raise CanvasError(path, problem)


def _check_workflow(app: Celery, job: Job, canvas: Part) -> None:
    for option in job.options.keys() - {"countdown", "expires"}:
        raise refusal(
            job.name, ValueError(f"options: {option}: a workflow has no message; set it on the steps")
        )
    try:
        check_steps(app, canvas, job.args, job.kwargs)
    except CanvasError as error:
        with suppress(CanvasError):
            if not job.schedule:  # a link may pass it a first argument
                return check_steps(app, canvas, [None, *job.args], job.kwargs)
        raise refusal(job.name, ValueError(f"workflow: {error}")) from None


def _check(app: Celery, job: Job) -> None:
    for option in job.options:
        if option in _NOT_FOR_JOBS:
            raise refusal(job.name, ValueError(f"options: {option}: {_NOT_FOR_JOBS[option]}"))
        if problem := _misspelling(option):
            raise refusal(job.name, ValueError(problem))
    if job.workflow:
        _check_workflow(app, job, job.workflow)
    task = app.tasks.get(job.task)
    if problem := _why_it_cannot_run(task):
        raise refusal(job.name, ValueError(f"task: {problem}"))
    if job.limits and (problem := call_error(task, job.limits, job.kwargs)):
        raise refusal(job.name, ValueError(f"limits: {problem}"))
    problem = argument_error(task, job.args, job.kwargs)
    # A job without a schedule may be waiting for a link to pass it a first argument.
    if problem and (job.schedule or argument_error(task, [None, *job.args], job.kwargs)):
        raise refusal(job.name, ValueError(f"{'kwargs' if job.kwargs else 'args'}: {problem}"))
