"""`tempus dlq ...`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import click

from celery_tempus.admin.views import Handled, LetterGroup, collect
from celery_tempus.cli import output, runs
from celery_tempus.cli.job_options import value
from celery_tempus.cli.main import Group
from celery_tempus.cli.session import (
    SOME_REFUSED,
    Session,
    confirm,
    json_command,
    limit_option,
    pass_session,
    stacked,
    yes_option,
)
from celery_tempus.db.audit import acting_as
from celery_tempus.model.text import quantity
from celery_tempus.sources.files import dead_letter_files

_MAX_LISTED = 20


@click.group(cls=Group)
def dlq() -> None:
    """List, replay, discard and move dead letters.

    A dead letter is a run that has used up its attempts. The start of an id is enough.
    """


dlq.add_command(runs.show)


_filters = stacked(
    click.option("--job", help="Only this job's or, for calls, this task's."),
    click.option("--search", metavar="TEXT", help="Only those whose error, or its place, has this text."),
    click.option("--like", metavar="ID", help="Only those in the group of this dead letter."),
)
_choice = stacked(
    click.argument("ids", nargs=-1),
    _filters,
    click.option("--all", "everything", is_flag=True, help="Every dead letter."),
)


def _count(
    session: Session, ids: Sequence[str], everything: bool, **filters: Any
) -> tuple[int, dict[str, Any]]:
    """Return how many dead letters are chosen, and the arguments that choose those and no others."""
    if sum(map(bool, (ids, any(filters.values()), everything))) != 1:
        raise click.UsageError("Give ids, a filter such as --job, or --all, and only one of them.")
    if ids:
        return len({*ids}), {"ids": ids}
    found = session.admin.dlq.count(**filters)
    if filters["job"] and not found.number:
        session.check_job(filters["job"])
    return found.number, {"counted": found.counted}


def _report(handled: Handled, verb: str) -> None:
    listed = list(handled.done.items())[:_MAX_LISTED]
    replays = "".join(f"\n  {old[:8]} runs again as {new}" for old, new in listed if new != old)
    output.present(handled, f"{verb} {quantity(len(handled.done), 'dead letter')}.{replays}")
    for dead_letter, warning in handled.warnings.items():
        output.warn(f"{dead_letter[:8]}: {warning}")
    for refusal in handled.refused.values():
        output.warn(refusal)
    if handled.refused:
        raise click.exceptions.Exit(SOME_REFUSED if handled.done else 1)


@dlq.command("list")
@_filters
@limit_option(100)
@json_command
def list_dead_letters(session: Session, /, limit: int, **filters: Any) -> None:
    """List dead letters, newest first."""
    found = list(collect(session.admin.dlq.page, limit, **filters))
    if filters["job"] and not found:
        session.check_job(filters["job"])
    output.present(found, runs.print_runs, if_empty=_none_found(filters))
    if found and len(found) == limit:
        output.warn(f"These are the newest {limit}. Give --limit 0 for all.")


@dlq.command()
@_filters
@json_command
def groups(session: Session, /, **filters: Any) -> None:
    """Count dead letters by job, type of error and place in the code. A group's id is for --like."""

    def print_groups(found: Sequence[LetterGroup]) -> None:
        rows = (
            [each.example[:8], each.name, f"{each.number:,}", each.error_type, each.place] for each in found
        )
        output.table(["id", "job", "count", "error", "place"], rows, rigid=("id", "count"))

    output.present(session.admin.dlq.groups(**filters), print_groups, if_empty=_none_found(filters))


def _none_found(filters: dict[str, Any]) -> str:
    return "No dead letter matches." if any(filters.values()) else "There are no dead letters."


@dlq.command()
@_choice
@click.option("--args", type=value, metavar="JSON", help="Corrected arguments, as a list.")
@click.option("--kwargs", type=value, metavar="JSON", help="Corrected keyword arguments, as a mapping.")
@click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)  # as `discard` takes
@json_command
def replay(session: Session, /, args: Any, kwargs: Any, **choice: Any) -> None:
    """Run dead letters again, each as a new run."""
    number, chosen = _count(session, **choice)
    admin = session.admin if args is None and kwargs is None else session.admin_with_tasks()
    with output.progress(f"Replaying {number:,}"):
        handled = admin.dlq.replay(args=args, kwargs=kwargs, **chosen)
    if handled.done:
        session.warn_if_no_beat()
    _report(handled, "Replayed")


@dlq.command()
@_choice
@yes_option
@json_command
def discard(session: Session, /, yes: bool, **choice: Any) -> None:
    """Give dead letters up. They stay in the history as failed runs."""
    number, chosen = _count(session, **choice)
    confirm(f"Discard {quantity(number, 'dead letter')}?", yes or not number)
    with output.progress(f"Discarding {number:,}"):
        handled = session.admin.dlq.discard(**chosen)
    _report(handled, "Discarded")


@dlq.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), required=False)
@click.option("--job", help="Only this job's.")
@click.option("--purge", is_flag=True, help="Take them off the queue once FILE is safely written.")
@click.option("--reveal", is_flag=True, help="Do not mask passwords and keys in their arguments.")
@yes_option
@pass_session
def export(
    session: Session, file: Path | None, job: str | None, purge: bool, reveal: bool, yes: bool
) -> None:
    """Write dead letters to FILE, or print them, as JSON Lines."""
    is_printed = file is None or str(file) == "-"
    if purge and is_printed:
        raise click.UsageError("--purge needs a FILE, since nothing shows that a pipe has kept what it got.")
    context, chosen = session.context, session.local_admin.dlq.choose(job=job, all=not job)
    if job and not chosen:
        session.check_job(job)
    if file is None or is_printed:
        exported = dead_letter_files.write(context, chosen, sys.stdout, reveal)
    else:
        confirm(
            f"Export {quantity(len(chosen), 'dead letter')}, and take them off the queue?",
            yes or not (purge and chosen),
        )
        with output.progress(f"Exporting {len(chosen):,}"), acting_as(session.local_admin.access.actor):
            exported = dead_letter_files.write_file(context, chosen, file, reveal)
            purged = f", and purged {dead_letter_files.purge(context, exported.whole):,}" if purge else ""
        written = quantity(len(exported.whole) + len(exported.masked), "dead letter")
        output.say(f"Wrote {written} to {file}{purged}.")
    if exported.masked:
        kept = ", so they stay in the queue" if purge else ""
        output.warn(
            f"Secrets are masked in {len(exported.masked):,} of them{kept}. --reveal writes them whole."
        )


@dlq.command("import")
@click.argument("file", type=click.File("rb"))
@json_command
def import_dead_letters(session: Session, file: BinaryIO) -> None:
    """Bring back what `dlq export` wrote. Importing twice adds once."""
    with output.progress("Importing"), acting_as(session.local_admin.access.actor):
        imported = dead_letter_files.restore(session.context, file)
    added = quantity(imported.added, "dead letter")
    output.present(imported, f"Added {added}; {imported.known:,} already known.")
    for refusal in imported.refused[:_MAX_LISTED]:
        output.warn(refusal)
    if imported.refused:
        output.warn(f"{len(imported.refused):,} refused.")
        raise click.exceptions.Exit(SOME_REFUSED if imported.added or imported.known else 1)
