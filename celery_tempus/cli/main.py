"""The root of the command line. Every `celery` command imports this module, so it imports little."""

from __future__ import annotations

import difflib
from importlib import import_module
from typing import Any

import click

from celery_tempus.errors import TempusError

_COMMANDS = {
    "status": "status:status",
    "doctor": "doctor:doctor",
    "jobs": "jobs:jobs",
    "runs": "runs:runs",
    "dlq": "dlq:dlq",
    "limits": "limits:limits",
    "sync": "files:sync",
    "export": "files:export",
    "import": "importing:importing",
    "preview": "preview:preview",
    "schema": "files:schema",
    "migrate": "store:migrate",
    "rename-app": "store:rename_app",
    "projects": "projects:projects",
    "keys": "keys:keys",
    "admins": "admins:admins",
}


class Group(click.Group):
    """Suggests a command for a misspelt one, and turns our errors into a line and exit code 1."""

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        known = self.list_commands(ctx)
        if args[0] not in known and (close := difflib.get_close_matches(args[0], known, n=1)):
            ctx.fail(f"There is no command {args[0]!r}; did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TempusError as error:
            from celery_tempus.model.text import printable

            raise click.ClickException(printable(str(error))) from None


class _Root(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        module, _, attribute = _COMMANDS.get(name, "").partition(":")
        return getattr(import_module(f"celery_tempus.cli.{module}"), attribute) if module else None


@click.group(cls=_Root)
@click.option("-A", "--app", metavar="APP", help="The Celery app, whose settings and tasks are used.")
@click.option("--database", metavar="URL", help="The store, in place of the app's tempus_database_url.")
@click.option("--url", metavar="URL", help="Flower's address, to work through the HTTP API instead.")
@click.option("--key", metavar="KEY", envvar="TEMPUS_API_KEY", help="The API key. Safer in TEMPUS_API_KEY.")
@click.pass_context
def tempus(ctx: click.Context, /, **options: Any) -> None:
    """Look at and operate scheduled jobs, their runs and their dead letters.

    Exit codes: 0 done, 1 error or unhealthy, 2 usage, 3 some jobs refused, 4 the awaited run did not succeed.
    """
    from celery_tempus.cli.session import Session

    if options["url"] and options["database"]:
        raise click.UsageError("Give --url or --database, not both.")
    ctx.obj = ctx.with_resource(Session(getattr(ctx.obj, "app", None), options))
