"""`tempus doctor`: reads an app, its store and its broker, and changes none of them."""

from __future__ import annotations

from contextlib import ExitStack

from celery_tempus.context import Context
from celery_tempus.doctor import entries, services
from celery_tempus.doctor.report import Report
from celery_tempus.errors import TempusError
from celery_tempus.settings import app_zone, read_settings


def examine(context: Context) -> Report:
    """The app's tasks must have been imported."""
    report = Report()
    services.examine_versions(report)
    with ExitStack() as stack:
        try:
            read_settings(context.app)
            app_zone(context.app)
            stack.enter_context(context.store.connections.only_looking())
            is_readable = services.examine_store(context, report)
        except TempusError as error:  # without its settings, nothing more can be said
            report.problems.append(str(error))
            return report
        survey = services.examine_broker(context, report)
        entries.examine(context, report, is_readable)
        services.examine_queues(context, report, is_readable, survey)
    return report
