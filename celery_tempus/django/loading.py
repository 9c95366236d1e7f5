"""Loads the project's tasks, which Celery does by itself only in beat and the workers."""

from __future__ import annotations

import os
import threading
from weakref import WeakSet

from celery import Celery

from celery_tempus.celery_hooks.current_app import current_app

_loaded: WeakSet[Celery] = WeakSet()
_loading = threading.Lock()
_SKIP_CHECKS = "CELERY_SKIP_CHECKS"


def known_tasks() -> list[str]:
    """Return the names of the project's own tasks, after importing their modules once."""
    app = current_app()
    with _loading:
        if app not in _loaded:
            was_set = bool(os.environ.get(_SKIP_CHECKS))
            os.environ[_SKIP_CHECKS] = "1"  # or Celery runs the system checks, one of which calls this
            try:
                app.loader.import_default_modules()
            finally:
                if not was_set:
                    del os.environ[_SKIP_CHECKS]
            _loaded.add(app)
    return sorted(name for name in app.tasks if not name.startswith(("celery.", "tempus.")))
