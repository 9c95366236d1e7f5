"""What the app does when Django starts, and when it migrates."""

from __future__ import annotations

from typing import Any

from celery import signals
from django.apps import AppConfig
from django.core import checks
from django.core.management import CommandError
from django.db.models.signals import pre_migrate

from celery_tempus.celery_hooks.current_app import current_app
from celery_tempus.context import Context
from celery_tempus.errors import TempusError


class TempusConfig(AppConfig):
    name = "celery_tempus.django"
    label = "tempus"
    verbose_name = "Tempus"

    def ready(self) -> None:
        from celery_tempus.django.checks import check_project

        checks.register(check_project, "tempus")
        # Before the project's migrations, so that one of them can save jobs.
        pre_migrate.connect(_migrate_store, sender=self)
        signals.worker_init.connect(_add_to_worker)


def _migrate_store(using: str, verbosity: int, stdout: Any = None, **_: Any) -> None:
    try:
        store = Context.of(current_app()).store
        if using == store.settings.django_database:
            store.migrate()
            if verbosity > 1 and stdout:
                stdout.write(f"The store at {store} is up to date.")
    except TempusError as error:
        raise CommandError(f"The store of Tempus was not migrated. {error}") from None


def _add_to_worker(sender: Any, **_: Any) -> None:
    """Make the worker claim and report runs, also where `celery.py` does not call `Tempus(app)`."""
    from celery_tempus.app import Tempus

    Tempus(sender.app)
