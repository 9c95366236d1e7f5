"""`tempus jobs ...`."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, get_args

import click

from celery_tempus.admin import Admin
from celery_tempus.admin.views import Backfilled, JobDetail, RunDetail, collect
from celery_tempus.api.handle import wait_for_end
from celery_tempus.cli import output
from celery_tempus.cli.job_options import check_field, field_options, fields_from, value
from celery_tempus.cli.job_output import print_job, print_jobs, print_saved
from celery_tempus.cli.main import Group
from celery_tempus.cli.run_output import progress_bar
from celery_tempus.cli.runs import outcome
from celery_tempus.cli.session import (
    DID_NOT_SUCCEED,
    Session,
    confirm,
    json_command,
    limit_option,
    yes_option,
)
from celery_tempus.errors import InvalidInput, TempusError
from celery_tempus.model.job import Refused, name_in
from celery_tempus.model.text import quantity
from celery_tempus.queries.job_search import JobStatus
from celery_tempus.schedules import parse_duration
from celery_tempus.sources.files import job_files, strict_yaml

_HINT_AFTER = 5
_NONE_OWED = "No instant in that range is owed a run."


@click.group(cls=Group)
def jobs() -> None:
    """List, show, change and run jobs."""


@jobs.command("list")
@click.option("--search", help="Only those with this in their name or their task's.")
@click.option("--state", type=click.Choice(get_args(JobStatus)), help="Only those that are so.")
@click.option("--tag", help="Only those with this tag.")
@click.option("--prefix", help="Only those whose name starts so.")
@click.option("--after", metavar="NAME", help="Go on after this job, the last of the page before.")
@limit_option(0)
@json_command
def list_jobs(session: Session, /, limit: int, **filters: Any) -> None:
    """List jobs by name."""
    with output.progress("Reading the jobs"):
        found = list(collect(session.admin.jobs.page, limit, **filters))
    none = "There are no jobs. Beat stores declared ones when it starts."
    output.present(found, print_jobs, if_empty="No job matches." if any(filters.values()) else none)


@jobs.command()
@click.argument("name")
@json_command
def show(session: Session, name: str) -> None:
    """Show a job, and why it did or did not run."""
    output.present(session.admin.jobs.show(name), print_job)


@jobs.command()
@click.argument("name")
@field_options
@json_command
def add(session: Session, /, name: str, **options: Any) -> None:
    """Add a job."""
    saved = session.admin_with_tasks().jobs.save({**fields_from(options), "name": name}, only_new=True)
    _present_saved(saved)


@jobs.command()
@click.argument("name")
@field_options
@click.option(
    "--unset", type=check_field, multiple=True, metavar="FIELD", help="Return a field to its default."
)
@json_command
def edit(session: Session, /, name: str, unset: Sequence[str], **options: Any) -> None:
    """Change a job's fields. With no option, open it in your editor."""
    admin = session.admin_with_tasks()
    job, changes = admin.jobs.show(name), fields_from(options)
    if not job.definition:
        raise InvalidInput(f"Job {name!r} cannot be read, so it cannot be edited. {job.problem}")
    if changes or unset:
        saved = admin.jobs.edit(name, {**changes, **dict.fromkeys(unset)}, job.version)
    else:
        saved = _edit_in_editor(admin, job)
    for field in job.declared_fields:
        if saved.definition.get(field) != job.definition.get(field):
            output.warn(f"{job.origin} declares `{field}`, and will put it back. Change it there too.")
    _present_saved(saved)


def _present_saved(job: JobDetail) -> None:
    output.present(job, print_saved)
    for warning in job.warnings:
        output.warn(warning)


def _edit_in_editor(admin: Admin, job: JobDetail) -> JobDetail:
    if not sys.stdin.isatty():
        raise click.UsageError("Say what to change, such as --schedule or --set FIELD=VALUE.")
    text = click.edit(strict_yaml.dump([job.definition]), extension=".yaml")
    if text is None:
        return job
    try:
        return admin.jobs.save(_the_job_in(text, job.name), version=job.version)
    except TempusError:
        click.echo(f"This was not saved:\n\n{text}", err=True)
        raise


def _the_job_in(text: str, name: str) -> dict[str, Any]:
    edited = job_files.parse(text.encode(), "yaml", "The edited job")
    if len(edited) == 1 and isinstance(edited[0], Refused):
        raise edited[0].error
    if len(edited) != 1 or not isinstance(edited[0], dict):
        raise InvalidInput("The edited text is not a list of one job. Nothing was changed.")
    if name_in(edited[0]) != name:
        raise InvalidInput("A job cannot be renamed. Add one under the new name, and delete this one.")
    return edited[0]


@jobs.command()
@click.argument("name")
@click.option("--reason", help="Shown wherever the job is.")
@click.option(
    "--until", metavar="TIME", help="Resume by itself then, in the job's zone, or after a duration."
)
@json_command
def pause(session: Session, name: str, reason: str | None, until: str | None) -> None:
    """Stop a job's new instants until it is resumed. Its unfinished runs go on, with their retries."""
    output.print_done(session.admin.jobs.pause(name, reason, until))


@jobs.command()
@click.argument("name")
@json_command
def resume(session: Session, name: str) -> None:
    """End a pause. The instants that passed meanwhile are not run."""
    output.print_done(session.admin.jobs.resume(name))


@jobs.command()
@click.argument("name")
@yes_option
@json_command
def delete(session: Session, name: str, yes: bool) -> None:
    """Delete a job and cancel its waiting runs. Its history stays."""
    job = session.admin.jobs.show(name)
    confirm(f"Delete the job {name!r} and cancel its waiting runs?", yes)
    output.print_done(session.admin.jobs.delete(name, job.version))


@jobs.command()
@click.argument("name")
@click.option("--args", type=value, metavar="JSON", help="A list, in place of the job's own.")
@click.option("--kwargs", type=value, metavar="JSON", help="A mapping, laid over the job's own.")
@click.option("--wait", is_flag=True, help="Wait for the outcome, and exit with 4 unless it succeeds.")
@click.option(
    "--timeout",
    type=parse_duration,
    metavar="DURATION",
    help="Stop waiting after this long. The run goes on.",
)
@json_command
def run(session: Session, name: str, args: Any, kwargs: Any, wait: bool, timeout: timedelta | None) -> None:
    """Run a job now, also while it is paused."""
    admin = session.admin if args is None and kwargs is None else session.admin_with_tasks()
    (run_id,) = admin.jobs.run(name, args, kwargs).ids
    if not output.wants_json():
        output.say(f"Run {run_id} of {name!r} is on its way.")
    session.warn_if_no_beat()
    is_awaited = wait or timeout is not None
    found = _wait(session.admin, name, run_id, timeout) if is_awaited else session.admin.runs.show(run_id)
    if output.wants_json():
        output.print_json(found)
    elif is_awaited:
        output.say(output.state(found.state), outcome(found))
    if is_awaited and found.state != "succeeded":
        raise click.exceptions.Exit(DID_NOT_SUCCEED)


def _wait(admin: Admin, name: str, run_id: str, timeout: timedelta | None) -> RunDetail:
    """Wait for a run to end, and say once why it has not started. After `timeout`, return it as it is."""
    hint_at, found = time.monotonic() + _HINT_AFTER, admin.runs.show(run_id)

    def read(run_id: str) -> Any:
        nonlocal hint_at, found
        found = admin.runs.show(run_id)
        show_progress(found.progress)
        if time.monotonic() > hint_at and found.state != "running":
            hint_at = float("inf")
            output.warn(" ".join(admin.jobs.show(name).why))
        return found

    with progress_bar("Waiting for it to end") as show_progress:
        try:
            wait_for_end(run_id, read, None if timeout is None else timeout.total_seconds())
        except TimeoutError:
            output.warn(f"It is still {found.state}, and goes on.")
    return found


@jobs.command()
@click.argument("name")
@click.argument("start")
@click.argument("end")
@click.option("--dry-run", is_flag=True, help="Only count the runs.")
@yes_option
@json_command
def backfill(session: Session, name: str, start: str, end: str, dry_run: bool, yes: bool) -> None:
    """Run the instants from START to END that have had no run. Times without a zone are in the job's.

    In a terminal it says how many there are, and asks first.
    """
    service, counted = session.admin.jobs, None
    if dry_run or (sys.stdin.isatty() and not yes):
        counted = service.backfill(name, start, end, dry_run=True)
        runs = _runs_in_words(counted, service.show(name).timezone)
        if dry_run or not counted.count:
            output.present(counted, f"It would make {runs}." if counted.count else _NONE_OWED)
            return
        confirm(f"Make {runs}?", yes)
    started = service.backfill(name, start, end, at_most=counted.count if counted else None)
    session.warn_if_no_beat()
    output.present(started, f"Made {quantity(len(started.ids), 'run')}." if started.ids else _NONE_OWED)


def _runs_in_words(counted: Backfilled, zone: str) -> str:
    first, last = (output.local(at, zone) for at in (counted.first, counted.last))
    return f"{quantity(counted.count, 'run')}, from {first} to {last}"


@jobs.command()
@json_command
def reload(session: Session) -> None:
    """Have every beat read tempus_jobs again."""
    output.print_done(session.admin.jobs.reload())
    session.warn_if_no_beat()
