"""Which tasks this process knows, for suggesting them and for noticing a misspelt one."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from celery import Celery

_BUILT_IN = ("celery.", "tempus.")


def own_tasks(app: Celery) -> list[str]:
    """Return the names of the app's tasks, without Celery's and ours."""
    return sorted(name for name in app.tasks if not name.startswith(_BUILT_IN))


def unknown_tasks(tasks: Iterable[str], known: Collection[str]) -> list[str]:
    """Return the tasks that are not among the known ones. A process that knows none cannot tell."""
    return sorted(task for task in {*tasks} - {*known} if known and not task.startswith(_BUILT_IN))
