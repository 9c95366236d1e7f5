"""`tempus doctor`."""

from __future__ import annotations

from datetime import datetime

import click

from celery_tempus.cli import output
from celery_tempus.cli.session import Session, json_command
from celery_tempus.doctor import examine
from celery_tempus.doctor.report import Entry, Report
from celery_tempus.model.text import quantity
from celery_tempus.schedules import get_zone


@click.command()
@json_command
def doctor(session: Session) -> None:
    """Say how the app will behave under Tempus.

    Use it before or after a switch. It changes nothing, and exits with 1 on a problem.
    """
    report = examine(session.context_with_tasks())
    output.present(report, _print)
    if report.problems:
        raise click.exceptions.Exit(1)


def _print(report: Report) -> None:
    output.facts(
        [
            ("versions", ", ".join(f"{package} {version}" for package, version in report.versions.items())),
            ("store", report.store),
            ("broker", "\n".join([report.broker, *report.guarantees]).strip()),
        ]
    )
    if report.queues:
        output.heading("Queues")
        rows = [(queue.name, "yes" if queue.is_tracked else "no", queue.why) for queue in report.queues]
        output.table(("queue", "tracked", "why"), rows)
    if report.entries:
        output.heading("Entries")
        output.table(("job", "next", "under stock beat"), map(_row, report.entries), rigid=("next",))
    for title, lines in (("Worth knowing", report.differences), ("Problems", report.problems)):
        if lines:
            output.heading(title)
        for line in lines:
            output.say(f"  - {line}")
    output.say()
    verdict = quantity(len(report.problems), "problem") if report.problems else "No problem"
    output.say(f"{verdict} found.", style="bold red" if report.problems else "bold green")


def _row(entry: Entry) -> tuple[str, str, str]:
    def lines(instants: list[datetime]) -> str:
        return "\n".join(f"{at.astimezone(get_zone(entry.zone)):%Y-%m-%d %H:%M:%S %Z}" for at in instants)

    if entry.ours is None:
        return entry.name, "as its is_due says", "the same"
    return entry.name, lines(entry.ours) or "none", "not run" if entry.stock is None else lines(entry.stock)
