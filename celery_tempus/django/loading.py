"""Loads the project's tasks, which Celery does by itself only in beat and the workers."""

from __future__ import annotations

import threading
from weakref import WeakSet

from celery import Celery

from celery_tempus.admin.known_tasks import own_tasks
from celery_tempus.celery_hooks.current_app import current_app
from celery_tempus.celery_hooks.task_modules import import_task_modules

_loaded: WeakSet[Celery] = WeakSet()
_loading = threading.Lock()


def known_tasks() -> list[str]:
    """Return the names of the project's own tasks, after importing their modules once."""
    app = current_app()
    with _loading:
        if app not in _loaded:
            import_task_modules(app)
            _loaded.add(app)
    return own_tasks(app)
