"""Checking arguments against a task that this process knows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from celery import Celery, Task

from celery_tempus.model.job import Job, refusal


def known_task(app: Celery, name: str) -> Task | None:
    return app.tasks.get(name)


def misfit(task: Task | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Celery's own check, as `.delay()` makes it."""
    header = getattr(task, "__header__", None)
    if task is None or header is None or not task.typing:
        return None
    try:
        header(*args, **kwargs)
    except TypeError as error:
        return f"the arguments do not fit the task {task.name}: {error}"
    return None


def check_arguments(app: Celery, job: Job) -> None:
    task = known_task(app, job.task)
    problem = misfit(task, job.args, job.kwargs)
    # A job without a schedule may be waiting for a link to pass it a first argument.
    if problem and (job.schedule or misfit(task, [None, *job.args], job.kwargs)):
        raise refusal(job.name, ValueError(problem))
