"""`tempus admins ...`. Global administrators are named here and nowhere else."""

from __future__ import annotations

import click

from celery_tempus.cli import output
from celery_tempus.cli.main import Group
from celery_tempus.cli.session import Session, confirm, json_option, pass_session, yes_option

_NOBODY = "With none named, everyone who signs in to Flower is one."


@click.group(cls=Group)
def admins() -> None:
    """Name the console's global administrators."""


@admins.command("list")
@json_option
@pass_session
def list_admins(session: Session, as_json: bool) -> None:
    """List them."""
    named = session.local_admin.projects.administrators()
    output.present(named, as_json, lambda people: output.say("\n".join(people) or _NOBODY))


@admins.command()
@click.argument("person")
@json_option
@pass_session
def add(session: Session, person: str, as_json: bool) -> None:
    """Name one, as they are known at Flower's login. Everyone else then needs a role."""
    output.print_done(session.local_admin.projects.set_administrator(person, True), as_json)


@admins.command()
@click.argument("person")
@yes_option
@json_option
@pass_session
def remove(session: Session, person: str, yes: bool, as_json: bool) -> None:
    """Remove one."""
    service = session.local_admin.projects
    confirm(f"{_NOBODY} Remove the last one?", yes or service.administrators() != [person])
    output.print_done(service.set_administrator(person, False), as_json)
