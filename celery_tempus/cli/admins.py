"""`tempus admins ...`. Global administrators are named here and nowhere else."""

from __future__ import annotations

import click

from celery_tempus.cli import output
from celery_tempus.cli.main import Group
from celery_tempus.cli.session import Session, confirm, json_command, yes_option

_NOBODY = "With none named, everyone who signs in to Flower is one."


@click.group(cls=Group)
def admins() -> None:
    """Name the console's global administrators."""


@admins.command("list")
@json_command
def list_admins(session: Session) -> None:
    """List them."""
    named = session.local_admin.projects.administrators()
    output.present(named, lambda people: output.say("\n".join(people) or _NOBODY))


@admins.command()
@click.argument("person")
@json_command
def add(session: Session, person: str) -> None:
    """Name one, as they are known at Flower's login. Everyone else then needs a role."""
    output.print_done(session.local_admin.projects.set_administrator(person, True))


@admins.command()
@click.argument("person")
@yes_option
@json_command
def remove(session: Session, person: str, yes: bool) -> None:
    """Remove one."""
    service = session.local_admin.projects
    confirm(f"{_NOBODY} Remove the last one?", yes or service.administrators() != [person])
    output.print_done(service.set_administrator(person, False))
