"""`tempus limits ...`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from celery_tempus.admin.views import LimitView
from celery_tempus.cli import output
from celery_tempus.cli.main import Group
from celery_tempus.cli.session import Session, json_command


@click.group(cls=Group, invoke_without_command=True)
@output.json_option
@click.pass_context
def limits(ctx: click.Context) -> None:
    """See and change the limits on concurrency and rate. By itself, it lists them."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_limits)


@limits.command("list")
@json_command
def list_limits(session: Session) -> None:
    """List the limits, with their running and waiting runs."""
    output.present(session.admin.limits.listed(), _print_all, if_empty="There are no limits.")


@limits.command("set")
@click.argument("name")
@click.option("--concurrency", type=int, metavar="N", help="The most runs at once. 0 holds everything back.")
@click.option("--rate", metavar="RATE", help="The most starts in any window, such as 10/m.")
@json_command
def set_limit(session: Session, name: str, concurrency: int | None, rate: str | None) -> None:
    """Put other values in force until `reset`, whatever is deployed meanwhile."""
    if concurrency is None and rate is None:
        raise click.UsageError("Give --concurrency, --rate or both.")
    output.print_done(session.admin.limits.set(name, concurrency, rate))


@limits.command()
@click.argument("name")
@json_command
def reset(session: Session, name: str) -> None:
    """Return a limit to its declared values."""
    output.print_done(session.admin.limits.reset(name))


def _value(now: int | str | None, declared: int | str | None) -> str:
    if now == declared:
        return "" if now is None else str(now)
    return f"{now} (declared: {'none' if declared is None else declared})"


def _print_all(found: Sequence[LimitView]) -> None:
    rows = (
        [
            limit.name,
            ", ".join(limit.per),
            _value(limit.concurrency, limit.declared_concurrency),
            _value(limit.rate, limit.declared_rate),
            *(f"{number:,}" for number in (limit.running, limit.waiting)),
        ]
        for limit in found
    )
    output.table(["limit", "per", "concurrency", "rate", "running", "waiting"], rows)
