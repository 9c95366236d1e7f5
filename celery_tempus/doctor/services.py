"""Examines the installed packages, the store, the broker and the queues."""

from __future__ import annotations

import platform
from contextlib import closing, suppress
from importlib import metadata

import celery
import kombu
from kombu.common import Broadcast
from sqlalchemy.exc import DBAPIError

from celery_tempus.broker.connection import Broker
from celery_tempus.broker.publishing.publisher import MOST_UNRECORDED
from celery_tempus.broker.queue_inspection import ConsumerSurvey, survey_consumers
from celery_tempus.celery_hooks.transports import can_collect_commands
from celery_tempus.celery_hooks.versions import SUPPORTED, VERSION
from celery_tempus.context import Context
from celery_tempus.db import migrate, store_info
from celery_tempus.doctor.report import Queue, Report
from celery_tempus.engine.cluster import queues
from celery_tempus.errors import StoreError
from celery_tempus.model.passwords import hide_passwords
from celery_tempus.model.text import describe_error

_TESTED_BROKERS = ("redis", "amqp", "sqs")


def examine_versions(report: Report) -> None:
    report.versions.update(
        python=platform.python_version(), celery=celery.__version__, kombu=kombu.__version__
    )
    for package in ("celery-tempus", "redis", "SQLAlchemy", "flower"):
        with suppress(metadata.PackageNotFoundError):
            report.versions[package] = metadata.version(package)
    oldest, newest = (tuple(map(int, release.split("."))) for release in SUPPORTED.split(" to "))
    if not oldest <= VERSION <= newest:
        report.problems.append(f"Celery {celery.__version__} is not supported. Use {SUPPORTED}.")


def examine_store(context: Context, report: Report) -> bool:
    """Returns whether the store can be read as it is. Any ordinary call would first migrate it."""
    store = context.store
    report.store = str(store)
    if store.is_default_file:
        report.differences.append(
            "The store is a SQLite file in beat's folder, which serves one machine. For more, or where that "
            "folder does not outlast a deploy, set tempus_database_url."
        )
    file = store.connections.file
    if file and not file.parent.is_dir():
        report.problems.append(f"The folder of the store {store} does not exist.")
        return False
    try:
        revision = _revision(context)
        if revision >= migrate.HEAD and (owner := store.read(store_info.read).app) not in (
            None,
            context.name,
        ):
            report.problems.append(
                f"The store belongs to the app {owner!r}, so a beat of {context.name!r} would stand by. Give "
                "it a tempus_table_prefix or a database of its own, or run `tempus rename-app`."
            )
    except DBAPIError as error:
        cause = describe_error(error.orig or error).splitlines()[0]
        report.problems.append(f"The database at {store} is not available: {cause}")
        return False
    except StoreError as error:
        report.problems.append(str(error))
        return False
    if revision >= migrate.HEAD:
        return True
    state = "are out of date" if revision else "do not exist yet"
    if store.settings.auto_migrate:
        report.store += f" (its tables {state}; beat will see to that)"
    else:
        report.problems.append(
            f"The store's tables {state}, and tempus_auto_migrate is off. Run `tempus migrate`."
        )
    return False


def _revision(context: Context) -> int:
    if not context.store.exists:
        return 0
    with context.store.connections.connect() as connection:
        return migrate.revision_of(connection, context.settings.table_prefix)


def examine_broker(context: Context, report: Report) -> ConsumerSurvey | None:
    """Returns what the workers answered, if the broker did."""
    try:
        with closing(Broker(context.app)) as broker, broker.inspecting() as connection:
            report.broker = hide_passwords(connection.as_uri())
            keeps_markers = can_collect_commands(broker.producer())
            survey = survey_consumers(context.app, connection, context.store.id)
    except Exception as error:  # a transport that is unknown, or lacks its library, raises its own
        report.problems.append(hide_passwords(f"The broker cannot be used: {describe_error(error)}"))
        return None
    report.guarantees = [
        "On a tracked queue each run starts once, and a lost message is sent again.",
        "On any other queue each run is published once, also if beat dies while publishing."
        if keeps_markers
        else f"On any other queue a beat that dies while publishing repeats up to {MOST_UNRECORDED} runs, "
        "and a run whose publishing got no answer is not sent again.",
    ]
    if survey.driver not in _TESTED_BROKERS:
        report.differences.append(f"These guarantees are not tested on a broker of the kind {survey.driver}.")
    return survey


def examine_queues(
    context: Context, report: Report, is_readable: bool, survey: ConsumerSurvey | None
) -> None:
    tracking = context.store.read(queues.tracking) if is_readable else queues.Tracking()
    foreign, consumed = (survey.foreign, survey.consumed) if survey else (set(), frozenset())
    declared = context.app.amqp.queues
    for name in sorted(
        {*declared, *tracking.known, *consumed, *(entry.queue for entry in report.entries)} - {""}
    ):
        is_tracked, why = False, "no worker with Tempus has been seen"
        if isinstance(declared.get(name), Broadcast):
            why = "it is a broadcast"
        elif name in foreign or name in tracking.foreign:
            why = "a worker without Tempus, or with another store, consumes it"
        elif tracking.covers(name):
            is_tracked, why = True, "its workers have Tempus"
        report.queues.append(Queue(name, is_tracked, why))
