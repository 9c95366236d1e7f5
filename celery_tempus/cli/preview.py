"""`tempus preview`."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from typing import Any

import click

from celery_tempus.admin import preview as previews
from celery_tempus.admin.views import Instant, Preview
from celery_tempus.cli import output
from celery_tempus.cli.job_options import calendar_option
from celery_tempus.cli.session import Session, json_command
from celery_tempus.schedules import get_zone, parse_duration, parse_instant


@click.command(context_settings={"allow_extra_args": True})
@click.argument("expr")
@click.option("--timezone", metavar="ZONE", help="An IANA name. By default the app's.")
@click.option(
    "--count", "-n", type=click.IntRange(1, 10_000), default=5, show_default=True, help="How many instants."
)
@click.option("--after", type=parse_instant, metavar="TIME", help="Start from then instead of now.")
@calendar_option
@json_command
def preview(
    session: Session, expr: str, timezone: str | None, count: int, after: datetime | None, calendar: Any
) -> None:
    """Show a schedule's next instants.

    It points out clock changes and holidays.
    EXPR is a cron expression or a recurrence rule in quotes, or an interval such as 90s.
    """
    if click.get_current_context().args:
        raise click.UsageError('Put quotes around the expression: preview "0 3 * * *"')
    schedule: Any = expr
    with suppress(ValueError):
        schedule = {"every": parse_duration(expr)}
    found = previews.of(schedule, timezone or session.context.zone, count, after, calendar=calendar)
    output.present(found, _print)


def _print(found: Preview) -> None:
    output.say(f"{found.words} ({found.timezone})", style="bold")
    for instant in found.instants:
        _print_instant(instant, found.timezone)
    for note in found.notes:
        output.say(note, style="dim")
    listed = {instant.at for instant in found.instants}
    later = [instant for instant in found.surprises if instant.at not in listed]
    if later:
        output.heading("Daylight saving in the coming year")
    for instant in later:
        _print_instant(instant, found.timezone)


def _print_instant(instant: Instant, zone: str) -> None:
    output.say(f"  {instant.at.astimezone(get_zone(zone)):%a} {output.local(instant.at, zone)}")
    if instant.note:
        output.say(f"    ! {instant.note}", style="yellow")
