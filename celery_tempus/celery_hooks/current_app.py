"""The app behind Celery's `current_app` proxy."""

from __future__ import annotations

from celery import Celery, _state


def current_app() -> Celery:
    """Return the app that `shared_task` uses. In a Django project, that is the one in its `celery.py`."""
    return _state.get_current_app()
