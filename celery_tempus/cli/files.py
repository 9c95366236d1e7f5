"""`tempus sync`, `tempus export` and `tempus schema`."""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path
from typing import Any, get_args

import click

from celery_tempus.admin.requests import JobsFile
from celery_tempus.admin.views import Change, Synced
from celery_tempus.cli import output
from celery_tempus.cli.session import SOME_REFUSED, Session, json_command
from celery_tempus.errors import InvalidInput
from celery_tempus.model.json_schema import file_schema
from celery_tempus.model.secrets import has_mask
from celery_tempus.sources.files import job_files
from celery_tempus.sources.files.atomic_file import write_atomically

_MARKS = {
    "created": ("+", "green"),
    "updated": ("~", "yellow"),
    "resumed": ("~", "yellow"),
    "retired": ("-", "red"),
}
_MAX_LISTED = 50


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--prune", is_flag=True, help="Pause the jobs that this file declared before and no longer does."
)
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--source", help="The name under which it owns its jobs. By default, its repository and path.")
@click.option("--project", help="The project that its jobs belong to. A project's key needs none.")
@json_command
def sync(session: Session, /, file: Path, prune: bool, source: str | None, **options: Any) -> None:
    """Apply a jobs file.

    FILE is YAML, JSON or TOML, by the end of its name; - reads YAML from standard input.
    """
    is_piped = str(file) == "-"
    if is_piped and prune and not source:
        raise click.UsageError("To prune from standard input, name the jobs' owner with --source.")
    with output.progress(f"Applying {file}"):
        if is_piped:
            jobs_file = JobsFile(sys.stdin.buffer.read(job_files.MAX_BYTES + 1), "yaml", "The input")
        else:
            jobs_file = JobsFile(*job_files.content_of(file), str(file))
        source = source or ("stdin" if is_piped else job_files.source_name(file))
        synced = session.admin_with_tasks().jobs.sync(jobs_file, source, prune, **options)
    session.warn_of_unknown(change.fields["task"][1] for change in synced.changes if "task" in change.fields)
    report(synced)


def report(synced: Synced) -> None:
    """Print what a sync or an import changed. Exits with 3 if a job was refused."""
    refused = [change for change in synced.changes if change.error]
    output.present(synced.changes, lambda _: _print_changes(synced))
    for change in refused:
        output.warn(change.error or "")
    if refused:
        raise click.exceptions.Exit(SOME_REFUSED)


def _print_changes(synced: Synced) -> None:
    changed = [change for change in synced.changes if change.action in _MARKS or change.note]
    listed = changed if synced.dry_run else changed[:_MAX_LISTED]
    for line in (line for change in listed for line in _lines(change, synced.dry_run)):
        click.echo(line)
    if len(listed) < len(changed):
        output.say(f"and {len(changed) - len(listed):,} more")
    counts = Counter("paused" if change.action == "retired" else change.action for change in synced.changes)
    summary = ", ".join(f"{number:,} {action}" for action, number in sorted(counts.items())) or "No jobs"
    output.say(f"{summary}.{' This was a dry run: nothing was changed.' if synced.dry_run else ''}")


def _lines(change: Change, in_full: bool) -> list[str]:
    mark, colour = _MARKS.get(change.action, ("=", None))
    note = change.note or {"retired": "(paused: no longer declared)", "resumed": "(resumed)"}.get(
        change.action, ""
    )
    lines = [f"{mark} {change.name} {note}".rstrip()]
    for field, (old, new) in change.fields.items():
        if change.action != "created":
            lines.append(f"    {field}: {_shown(old)} -> {_shown(new)}")
        elif in_full:
            lines.append(f"    {field}: {_shown(new)}")
    return [click.style(output.text(line).plain, fg=colour) for line in lines]


def _shown(value: Any) -> str:
    return "(default)" if value is None else output.compact(value)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), required=False)
@click.option(
    "--format", type=click.Choice(get_args(job_files.Format)), help="By default that of FILE's name, or YAML."
)
@click.option(
    "--reveal", is_flag=True, help="Do not mask passwords and keys, as when moving to another store."
)
@json_command
def export(session: Session, file: Path | None, format: job_files.Format | None, reveal: bool) -> None:
    """Write every job as a jobs file that `sync` reads."""
    with output.progress("Reading the jobs"):
        found = list(session.local_admin.jobs.export(reveal))
        jobs = [job for job in found if not isinstance(job, str)]
        text = job_files.dump(
            jobs, "json" if output.wants_json() else format or job_files.format_of(file or "") or "yaml"
        )
    try:
        if file is None or str(file) == "-":
            click.echo(text.encode(), nl=False)
        else:
            with write_atomically(file, private=reveal, overwrite=True) as out:
                out.write(text)
    except OSError as error:
        raise InvalidInput(f"{file} cannot be written: {error.strerror}.") from None
    for remark in (job for job in found if isinstance(job, str)):
        output.warn(remark)
    if not reveal and has_mask(jobs):
        output.warn(
            "Secrets are masked. This store keeps them when the file is synced; another needs --reveal."
        )


@click.command()
def schema() -> None:
    """Print the JSON Schema of a jobs file, for editors."""
    output.print_json(file_schema())
