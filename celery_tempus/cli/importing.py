"""`tempus import`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from celery_tempus.admin.views import Change, Synced
from celery_tempus.cli import output
from celery_tempus.cli.files import report
from celery_tempus.cli.main import Group
from celery_tempus.cli.session import Session, json_command
from celery_tempus.db.audit import acting_as
from celery_tempus.engine.jobs import periodic_tasks
from celery_tempus.errors import InvalidInput
from celery_tempus.model import codec
from celery_tempus.model.passwords import hide_passwords
from celery_tempus.model.secrets import masked
from celery_tempus.schedules import get_zone
from celery_tempus.sources.importers import crontab_file, django_beat, redbeat
from celery_tempus.sources.importers.crontab import CrontabImport
from celery_tempus.sources.importers.import_batch import ImportBatch

_dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")


def _zone_option(help: str, flag: str = "--timezone", name: str = "zone") -> Callable[[Any], Any]:
    return click.option(flag, name, type=lambda text: get_zone(text).key, metavar="ZONE", help=help)


@click.group("import", cls=Group)
def importing() -> None:
    """Copy the jobs of another scheduler. Stop it first, or both will fire them."""


@importing.command("django-celery-beat")
@click.argument("source")
@_zone_option("For every crontab, in place of its own; as with DJANGO_CELERY_BEAT_TZ_AWARE = False.")
@_zone_option("Django's TIME_ZONE, if it has USE_TZ = False.", "--naive-timezone", "naive_zone")
@_dry_run_option
@json_command
def from_django(
    session: Session, source: str, zone: str | None, naive_zone: str | None, dry_run: bool
) -> None:
    """SOURCE is the URL of Django's database, or its SQLite file."""

    def gather(batch: ImportBatch) -> None:
        django_beat.gather(batch, source, zone, naive_zone)
        if not dry_run:
            session.context.store.write(periodic_tasks.leave)

    _import(session, gather, dry_run)


@importing.command("redbeat")
@click.argument("source")
@click.option("--key-prefix", help="By default the app's redbeat_key_prefix, or redbeat:")
@_zone_option("The zone of its crontabs. By default the app's.")
@_dry_run_option
@json_command
def from_redbeat(
    session: Session, source: str, key_prefix: str | None, zone: str | None, dry_run: bool
) -> None:
    """SOURCE is the URL of RedBeat's Redis."""
    _import(session, lambda batch: redbeat.gather(batch, source, zone, key_prefix), dry_run)


@importing.command("crontab")
@click.argument("source")
@click.option("--task", required=True, help="The task that receives each command.")
@click.option(
    "--system/--no-system",
    default=None,
    help="Whether lines have a user column, as in /etc/crontab and /etc/cron.d.",
)
@click.option("--prefix", default="cron-", show_default=True, help="The start of each job's name.")
@_zone_option("For lines under no CRON_TZ. By default this machine's.")
@_dry_run_option
@json_command
def from_crontab(
    session: Session,
    source: str,
    task: str,
    system: bool | None,
    prefix: str,
    zone: str | None,
    dry_run: bool,
) -> None:
    """SOURCE is a crontab file; - reads standard input."""
    name = "The input" if source == "-" else hide_passwords(source)
    try:
        with click.open_file(source, "rb") as file:
            content = file.read(crontab_file.MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{name} cannot be read: {error.strerror}.") from None
    _import(
        session, lambda batch: CrontabImport(batch, task, zone, system, prefix).gather(content, name), dry_run
    )


def _import(session: Session, gather: Callable[[ImportBatch], None], dry_run: bool) -> None:
    with output.progress("Importing"), acting_as(session.local_admin.access.actor):
        session.admin_with_tasks()
        batch = ImportBatch(session.context)
        gather(batch)
        applied = batch.apply(dry_run)
    for notice in batch.notices:
        output.warn(notice)
    changes = [
        Change(
            name=change.name,
            action=change.action,
            fields={field: (None, masked(codec.as_json(new))) for field, (_, new) in change.fields.items()},
            error=change.error,
            note=change.note,
        )
        for change in applied.changes
    ]
    # A long report is cut short, and must not lose what was left behind.
    changes.sort(key=lambda change: not change.note)
    report(Synced(dry_run=dry_run, changes=changes))
