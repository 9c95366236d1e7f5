"""Tells the store the limits of an app's tasks, for the processes that lack their code."""

from __future__ import annotations

import logging
from collections.abc import Collection

from celery import Celery

from celery_tempus.db.store import Store
from celery_tempus.engine.limits import declaring, run_limits
from celery_tempus.model.limit_keys import TaskLimits, declaration_error, limits_on
from celery_tempus.model.text import is_name

logger = logging.getLogger("celery_tempus")


def limited_tasks(app: Celery) -> dict[str, TaskLimits]:
    tasks = list(app.tasks.items())
    return {name: TaskLimits.of(task) for name, task in tasks if limits_on(task) and is_name(name)}


def declare_task_limits(app: Celery, store: Store, is_first: bool = True) -> None:
    """Store the tasks' limits. The first time, also log what is wrong with them."""
    limited = limited_tasks(app)
    if limited or store.read(run_limits.limited_tasks):
        store.write(declaring.of_tasks, limited, app.tasks.keys() - limited.keys())
    if not is_first:
        return
    for name, task in list(app.tasks.items()):
        if problem := declaration_error(task):
            logger.error("The task %s is not limited as it says: %s.", name, problem)
        if name in limited and not hasattr(task, "lock_for"):
            logger.warning(
                "The task %s is limited in its jobs, steps and submits, but its plain .delay() is not. "
                "Give it base=TempusTask to limit that too.",
                name,
            )
    log_disagreements(store, {limit.name for each in limited.values() for limit in each.limits})


def log_disagreements(store: Store, names: Collection[str]) -> None:
    for problem in store.read(declaring.disagreements, sorted(names)).values() if names else ():
        logger.error("The strictest values hold, because %s.", problem)
