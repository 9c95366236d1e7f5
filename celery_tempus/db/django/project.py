"""Whether this process belongs to a Django project, and what that has installed. It never imports Django."""

from __future__ import annotations

import os
import sys
from typing import Any

_COMMAND_LINES = ("manage.py", "manage", "django-admin", "django-admin.py", "__main__.py")


def _settings() -> Any:
    """Return Django's settings, or None. They can be read also where `django.setup()` is not called."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    is_set_up = settings is not None and (settings.configured or os.environ.get("DJANGO_SETTINGS_MODULE"))
    return settings if is_set_up else None


def has_app(name: str) -> bool:
    settings = _settings()
    return settings is not None and any(
        f"{entry}.".startswith(f"{name}.") for entry in settings.INSTALLED_APPS
    )


def has_our_app() -> bool:
    return has_app("celery_tempus.django")


def is_under_test() -> bool:
    """Whether Django's test runner or pytest-django runs this process, or is about to.

    Both import the project's code before they set the test environment up, and that code may save jobs.
    """
    if _settings() is None:
        return False
    return (
        hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")
        or "pytest_django.plugin" in sys.modules
        or (sys.argv[1:2] == ["test"] and os.path.basename(sys.argv[0]) in _COMMAND_LINES)
    )
