"""`tempus keys ...`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

import click

from celery_tempus.admin.views import KeyView, NewKey
from celery_tempus.cli import output
from celery_tempus.cli.main import Group
from celery_tempus.cli.session import Session, confirm, json_command, yes_option
from celery_tempus.model.text import stamp
from celery_tempus.schedules import parse_duration


@click.group(cls=Group)
def keys() -> None:
    """Make, rotate and revoke API keys."""


@keys.command("list")
@json_command
def list_keys(session: Session) -> None:
    """List the keys that work."""
    service = session.local_admin.projects
    output.present(
        [*service.keys(None), *(key for project in service.listed() for key in project.keys)],
        _print_all,
    )


@keys.command()
@click.option("--project", help="The project that it reaches.")
@click.option("--all-jobs", is_flag=True, help="Make an operator's key, which reaches every job.")
@json_command
def add(session: Session, project: str | None, all_jobs: bool) -> None:
    """Make a key and print it, this once."""
    if bool(project) == all_jobs:
        raise click.UsageError("Give --project NAME or --all-jobs.")
    output.present(session.local_admin.projects.add_key(project or None), _print_new)


@keys.command()
@click.argument("id")
@click.option(
    "--grace",
    type=parse_duration,
    default="1h",
    show_default=True,
    metavar="DURATION",
    help="How long the old key lasts.",
)
@json_command
def rotate(session: Session, id: str, grace: timedelta) -> None:
    """Replace a key, and print the new one."""
    new = session.local_admin.projects.rotate_key(id, grace)
    output.present(new, _print_new)
    output.warn(f"The old key works until {stamp(new.old_key_ends_at)}.")


@keys.command()
@click.argument("id")
@yes_option
@json_command
def revoke(session: Session, id: str, yes: bool) -> None:
    """End a key at once."""
    key = session.local_admin.projects.key(id)
    reach = f"the project {key.project!r}" if key.project else "all jobs"
    confirm(f"End the key {key.id} at once? {key.created_by} made it, for {reach}.", yes)
    output.print_done(session.local_admin.projects.revoke_key(id))


def _print_new(new: NewKey) -> None:
    click.echo(new.key)
    output.warn(f"Its id is {new.id}. The key is not stored, and cannot be shown again.")


def _print_all(found: Sequence[KeyView]) -> None:
    rows = (
        [
            key.id,
            key.project or "(all jobs)",
            key.created_by,
            *map(output.relative, (key.created_at, key.expires_at)),
        ]
        for key in found
    )
    output.table(["id", "project", "made by", "made", "ends"], rows, rigid=("id",))
