"""Importing an app's tasks in a process where Django is set up already."""

from __future__ import annotations

from celery import Celery, signals
from celery.fixups.django import DjangoFixup


def import_task_modules(app: Celery) -> None:
    """Do what `app.loader.import_default_modules()` does, but for calling `django.setup()` once more.

    That would configure logging anew, which can disable the site's loggers, and reset the request's URL
    prefix. Celery would then run the system checks too.
    """
    for receiver in signals.import_modules._live_receivers(app):
        if not isinstance(getattr(receiver, "__self__", None), DjangoFixup):
            receiver(signal=signals.import_modules, sender=app)
    for module in app.loader.default_modules:
        app.loader.import_task_module(module)
