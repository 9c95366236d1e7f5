"""`tempus projects ...`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

import click

from celery_tempus.admin.views import Member, MemberView, ProjectView
from celery_tempus.cli import output
from celery_tempus.cli.main import Group
from celery_tempus.cli.session import Session, confirm, json_command, stacked, yes_option
from celery_tempus.model.access import Role
from celery_tempus.model.fields import validated
from celery_tempus.model.project import Project


def _count(text: str) -> int | str:
    return text and int(text)


_limit_options = stacked(
    click.option("--base-url", metavar="URL", help="Its HTTP jobs then give only a path."),
    click.option(
        "--task", "tasks", multiple=True, help="A task that it may run. By default only tempus.http."
    ),
    click.option(
        "--queue", "queues", multiple=True, help="A queue that it may use. The first is its default."
    ),
    click.option(
        "--env", multiple=True, metavar="NAME", help="A variable of the workers that its headers may read."
    ),
    click.option(
        "--network", "networks", multiple=True, metavar="CIDR", help="Private addresses that it may call."
    ),
    click.option("--concurrency", type=_count, metavar="N", help="The most runs of its jobs at once."),
    click.option("--rate", metavar="RATE", help="The most starts in any window, such as 100/m."),
)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Return the limits that the options give. An empty value clears one."""
    return {
        field: [item for item in value if item]
        if isinstance(value, tuple)
        else (None if value == "" else value)
        for field, value in options.items()
        if value not in (None, ())
    }


@click.group(cls=Group)
def projects() -> None:
    """Give teams their own jobs, limits and roles."""


@projects.command("list")
@json_command
def list_projects(session: Session) -> None:
    """List the projects."""
    output.present(session.local_admin.projects.listed(), _print_all)


@projects.command()
@click.argument("name")
@json_command
def show(session: Session, name: str) -> None:
    """Show a project's limits, members and keys."""
    output.present(session.local_admin.projects.show(name), _print)


@projects.command()
@click.argument("name")
@_limit_options
@json_command
def add(session: Session, /, name: str, **options: Any) -> None:
    """Add a project. The options for lists may be repeated."""
    saved = session.local_admin.projects.save(
        validated(Project, {"name": name, **_given(options)}), only_new=True
    )
    _present_saved(saved)


@projects.command()
@click.argument("name")
@_limit_options
@click.option("--dry-run", is_flag=True, help="Only say what it would do to the project's jobs.")
@json_command
def edit(session: Session, /, name: str, dry_run: bool, **options: Any) -> None:
    """Change a project's limits. An option replaces its whole list, and an empty value clears it."""
    service = session.local_admin.projects
    old = service.show(name)
    edited = validated(Project, {**dict(old.settings), **_given(options)})
    _present_saved(service.save(edited, version=old.version, dry_run=dry_run))
    if dry_run:
        output.warn("This was a dry run. Nothing was saved.")


def _present_saved(project: ProjectView) -> None:
    output.present(project, _print)
    for note in project.notes:
        output.warn(note)


@projects.command()
@click.argument("name")
@yes_option
@json_command
def delete(session: Session, name: str, yes: bool) -> None:
    """Delete a project that has no jobs."""
    service = session.local_admin.projects
    service.show(name)
    confirm(f"Delete the project {name!r}, with its members and keys?", yes)
    output.print_done(service.delete(name))


@projects.command()
@click.argument("name")
@click.argument("person")
@click.argument("role", type=click.Choice(get_args(Role)))
@click.option("--sees-data", is_flag=True, help="Let a reader see arguments and response bodies.")
@json_command
def grant(session: Session, /, name: str, **member: Any) -> None:
    """Give a role to a PERSON, named as at Flower's login. First name a global administrator."""
    output.print_done(session.local_admin.projects.set_member(name, validated(Member, member)))


@projects.command()
@click.argument("name")
@click.argument("person")
@json_command
def revoke(session: Session, name: str, person: str) -> None:
    """Take a person's role away."""
    output.print_done(session.local_admin.projects.remove_member(name, person))


def _print_all(found: Sequence[ProjectView]) -> None:
    rows = (
        [
            each.settings.name,
            each.settings.base_url,
            *(f"{number:,}" for number in (each.jobs, len(each.members), len(each.keys))),
        ]
        for each in found
    )
    output.table(["project", "base URL", "jobs", "members", "keys"], rows)


def _member(member: MemberView) -> str:
    if member.is_global_administrator:
        return f"{member.person}: {member.role}, but may do everything as a global administrator"
    return f"{member.person}: {member.role}{'' if member.sees_data else ', sees no data'}"


def _print(project: ProjectView) -> None:
    settings = project.settings
    output.facts(
        [
            ("project", settings.name),
            ("base URL", settings.base_url),
            *(
                (field, ", ".join(getattr(settings, field)))
                for field in ("tasks", "queues", "env", "networks")
            ),
            ("quota", str(settings.quota)),
            ("jobs", f"{project.jobs:,}"),
            ("members", "\n".join(map(_member, project.members))),
            ("keys", ", ".join(key.id for key in project.keys)),
        ]
    )
