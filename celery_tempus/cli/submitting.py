"""`tempus runs submit`."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, BinaryIO

import click

from celery_tempus.admin.requests import OneShot
from celery_tempus.cli import output
from celery_tempus.cli.job_options import value
from celery_tempus.cli.session import Session, json_command
from celery_tempus.errors import InvalidInput
from celery_tempus.model.fields import validated
from celery_tempus.model.text import quantity
from celery_tempus.sources.files import job_files


@click.command()
@click.argument("task", required=False)
@click.option("--workflow", type=value, metavar="JSON", help="In place of a task: a chain or a group.")
@click.option("--args", type=value, metavar="JSON", help="A list.")
@click.option("--kwargs", type=value, metavar="JSON", help="A mapping.")
@click.option("--queue", help="Where it is sent.")
@click.option("--options", type=value, metavar="JSON", help="The other options of apply_async.")
@click.option("--at", metavar="TIME", help="A time, or a cron expression for its next instant.")
@click.option("--after", metavar="DURATION", help="A delay, such as 90s or 3d.")
@click.option("--key", help="Replace this key's run, if that has not started.")
@click.option("--max-wait", metavar="DURATION", help="How long its key may put the work off.")
@click.option(
    "--file",
    type=click.File("rb"),
    help="In place of a task: a JSON object on each line, with task and the fields above. - is stdin.",
)
@json_command
def submit(session: Session, /, file: BinaryIO | None, **options: Any) -> None:
    """Run a task once, now or later, or all the tasks of a file."""
    given = {name: option for name, option in options.items() if option is not None}
    if given if file else not given.keys() & {"task", "workflow"}:
        raise click.UsageError("Give a task with its options, or --file alone.")
    tasks: set[str] = set()

    def runs() -> Iterator[OneShot]:
        for run in _read(file) if file else [validated(OneShot, given)]:
            tasks.add(run.task)
            yield run

    started = session.admin_with_tasks().runs.submit(runs())
    ids = started.ids
    output.present(started, f"Submitted {quantity(len(ids), 'run') if file else f'run {ids[0]}'}.")
    session.warn_of_unknown(tasks)
    session.warn_if_no_beat()


def _read(file: BinaryIO) -> Iterator[OneShot]:
    for number, line in enumerate(file, 1):
        try:
            if line.strip():
                yield validated(OneShot, job_files.load(line.decode("utf-8-sig"), "json"))
        except ValueError as error:
            cause = re.sub(r"^line \d+: ", "", str(error))  # the parser has seen this line alone
            if line.removeprefix(BOM_UTF8).lstrip().startswith(b"[") or line.strip() == b"{":
                cause = "write one whole JSON object on each line, with no list around them"
            elif b"}\r{" in line:
                cause = "its lines end in CR alone; save the file with LF or CRLF"
            raise InvalidInput(f"Nothing was submitted, because of line {number}: {cause}") from None
