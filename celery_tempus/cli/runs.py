"""`tempus runs ...`."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, TypeVar, get_args

import click

from celery_tempus.admin.explanations import with_local_times
from celery_tempus.admin.results import readable_result
from celery_tempus.admin.views import ActionView, RunDetail, RunView, collect
from celery_tempus.admin.wording import ENGLISH
from celery_tempus.cli import output, run_output
from celery_tempus.cli.main import Group
from celery_tempus.cli.session import (
    Session,
    confirm,
    json_command,
    limit_option,
    pass_session,
    stacked,
    yes_option,
)
from celery_tempus.cli.submitting import submit
from celery_tempus.cli.workflow_tree import print_steps
from celery_tempus.model.call import WORKFLOW_TASK
from celery_tempus.model.run import Trigger
from celery_tempus.model.text import quantity
from celery_tempus.schedules import get_zone, parse_duration, parse_instant

T = TypeVar("T")

_POLL_INTERVAL = 0.5
_LONGEST_OUTCOME = 120


def moment(text: str) -> datetime:
    """Parse a time, or an age such as 2h."""
    with suppress(ValueError):
        return datetime.now(timezone.utc) - parse_duration(text)
    try:
        return parse_instant(text)
    except ValueError as error:
        raise ValueError(f"{error}, or give an age such as 2h") from None


_id_or_key = stacked(
    click.argument("id", required=False),
    click.option("--key", help="In place of an id: the latest run that was submitted with this key."),
)


def _by_id_or_key(
    id: str | None, key: str | None, by_id: Callable[[str], T], by_key: Callable[[str], T]
) -> T:
    if id is not None and key is None:
        return by_id(id)
    if key and id is None:
        return by_key(key)
    raise click.UsageError("Give a run's id or --key, and only one of them.")


@click.group(cls=Group)
def runs() -> None:
    """Submit, list, show, cancel and follow runs. The start of an id is enough."""


runs.add_command(submit)


_filters = stacked(
    click.option("--job", help="Only this job's or, for calls, this task's."),
    click.option("--state", multiple=True, help="Only those in this state; may be repeated."),
    click.option("--task", help="Only this task's."),
    click.option("--trigger", type=click.Choice(get_args(Trigger)), help="Only those that came about so."),
    click.option("--workflow", metavar="ID", help="Only the steps of this run."),
    click.option("--span", help="With --workflow, only those of one box, as `runs show` gives it."),
    click.option("--queue", help="Only those sent to this queue."),
    click.option(
        "--since", type=moment, metavar="TIME", help="Only from then on: a time, or an age such as 2h."
    ),
    click.option("--until", type=moment, metavar="TIME", help="Only before then."),
    click.option(
        "--by",
        type=click.Choice(["created", "planned"]),
        help="The time of a run that --since and --until go by. By default, created.",
    ),
)


@runs.command("list")
@_filters
@click.option("--key", help="Only those submitted with this key.")
@click.option("--after", metavar="ID", help="Go on after this run, the last of the page before.")
@limit_option(20)
@json_command
def list_runs(session: Session, /, limit: int, **filters: Any) -> None:
    """List runs, newest first."""
    filters["after"] = filters["after"] and session.admin.runs.show(filters["after"]).id
    found = list(collect(session.admin.runs.page, limit, **filters))
    if filters["job"] and not found:
        session.check_job(filters["job"])
    none = "No run matches." if any(filters.values()) else "Nothing has run yet."
    output.present(found, print_runs, if_empty=none)
    if found and len(found) == limit and not output.wants_json():
        output.warn(f"These are the newest {limit}. Give a higher --limit for more.")


@runs.command()
@_id_or_key
@json_command
def show(session: Session, id: str | None, key: str | None) -> None:
    """Tell a run's story.

    That is a workflow's steps, each attempt's traceback, and the latest attempt's log.
    """
    service = session.admin.runs
    run = _by_id_or_key(id, key, service.show, service.show_key)
    output.present(run, _print_run)
    if run.attempts and not (run.data_hidden or output.wants_json()):
        log = service.logs(run.id)
        if log.lines:
            output.heading(f"Log of attempt {log.attempt}")
            run_output.print_lines(log)


@runs.command()
@click.argument("id")
@click.option("--attempt", type=click.IntRange(1), help="By default the latest that has started.")
@click.option("-f", "--follow", is_flag=True, help="Print lines as they come, until it has ended.")
@json_command
def logs(session: Session, id: str, attempt: int | None, follow: bool) -> None:
    """Print the last lines that a run has logged."""
    if follow and output.wants_json():
        raise click.UsageError("Give --follow or --json, not both.")
    if follow:
        with suppress(KeyboardInterrupt):
            run_output.follow(session.admin, id, attempt)
        return
    log = session.admin.runs.logs(id, attempt)
    output.present(log, run_output.print_lines)
    if not (log.lines or output.wants_json()):
        why = "" if log.is_stored_live else f" {run_output.ONLY_FAILURES}"
        run = session.admin.runs.show(log.run_id)
        if run.steps or run.task == WORKFLOW_TASK:
            failed = f", such as `runs logs {run.failed_step.id[:8]}`" if run.failed_step else ""
            why = f" Each of its steps has a log of its own{failed}."
        output.warn(f"No line of attempt {log.attempt} is stored.{why}")


@runs.command()
@_id_or_key
@_filters
@click.option("--all", "everything", is_flag=True, help="Every run that has not ended.")
@yes_option
@json_command
def cancel(
    session: Session, /, id: str | None, key: str | None, everything: bool, yes: bool, **filters: Any
) -> None:
    """Cancel a waiting run, or ask a running one to stop.

    With filters or --all, it counts the runs that match and asks first.
    """
    service = session.admin.runs
    is_filtered = any(value for name, value in filters.items() if name != "by")
    if (id is not None or key is not None) + is_filtered + everything != 1:
        raise click.UsageError(
            "Give a run's id, --key, filters such as --job, or --all, and only one of them."
        )
    if not (is_filtered or everything):
        output.print_done(_by_id_or_key(id, key, service.cancel, service.cancel_key))
        return
    found = service.count_unfinished(**filters)
    if filters["job"] and not found.number:
        session.check_job(filters["job"])
    question = f"Cancel {quantity(found.number, 'run')}? Any that is running is asked to stop."
    confirm(question, yes or not found.number)
    with output.progress(f"Cancelling {found.number:,}"):
        handled = service.cancel_many(counted=found.counted, state=filters["state"])
    ends = Counter(handled.done.values())
    asked = f", and asked {ends['asked to stop']:,} to stop" if ends["asked to stop"] else ""
    output.present(handled, f"Cancelled {quantity(ends['cancelled'], 'run')}{asked}.")
    if left := found.number - len(handled.done):
        output.warn(f"{left:,} had moved on meanwhile, and no longer matched.")


@runs.command()
@click.option("--job", help="Only this job's or, for calls, this task's.")
@click.option("--state", multiple=True, help="Only changes to this state; may be repeated.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0, 1000),
    default=10,
    show_default=True,
    help="Earlier runs to begin with.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each change.")
@pass_session
def tail(session: Session, job: str | None, state: Sequence[str], limit: int, as_json: bool) -> None:
    """Follow runs as they change, until Ctrl-C."""
    service = session.local_admin.runs
    service.page(state=state, limit=1)  # refuses a misspelt state
    if job:
        session.check_job(job)
    with suppress(KeyboardInterrupt):
        for changed in service.follow(job, limit):
            for run in (run for run in changed if not state or run.state in state):
                if as_json:
                    output.print_json(run, indent=None)
                else:
                    at = (run.finished_at or run.started_at or run.planned_at).astimezone(get_zone(run.zone))
                    name, state_text = run.job or run.task, output.state(run.state)
                    output.say(f"{at:%H:%M:%S}", run.id[:8], state_text, name, _short_outcome(run))
            time.sleep(_POLL_INTERVAL)


def print_runs(found: Sequence[RunView], with_job: bool = True) -> None:
    rows: Iterable[list[output.Cell]] = (
        [
            run.id[:8],
            *([run.job or run.task] if with_job else []),
            output.state(run.state),
            output.brief(run.planned_at, run.zone),
            output.duration(run.seconds),
            _short_outcome(run),
        ]
        for run in found
    )
    headings = ["id", *(["job"] if with_job else []), "state", "planned", "took", "outcome"]
    output.table(headings, rows, rigid=("id", "state", "planned", "took"))


def print_actions(actions: Sequence[ActionView]) -> None:
    if actions:
        output.heading("By hand")
    for action in actions:
        detail = f": {action.detail}" if action.detail else ""
        what = quantity(action.runs, "run") if action.runs and action.runs > 1 else "it"
        output.say(f"  {output.relative(action.at)}, {action.actor} {action.action} {what}{detail}")


def outcome(run: RunView) -> str:
    return run.error or run.reason or ("" if run.result is None else output.compact(run.result))


def _short_outcome(run: RunView) -> str:
    text = " ".join(outcome(run).split())
    return text if len(text) <= _LONGEST_OUTCOME else f"{text[:_LONGEST_OUTCOME]}..."


def _print_run(run: RunDetail) -> None:
    output.facts(
        [
            ("run", run.id),
            ("state", output.state(run.state) + (", a dead letter" if run.is_dead_letter else "")),
            ("progress", run_output.in_words(run.progress)),
            ("job", run.job),
            ("task", run.task),
            ("key", run.key),
            ("trigger", run.trigger),
            *(
                (name, value and output.compact(value))
                for name, value in (("args", run.args), ("kwargs", run.kwargs))
            ),
            ("queue", run.queue),
            ("planned", output.local(run.planned_at, run.zone)),
            ("missed until", output.local(run.missed_until, run.zone)),
            ("sent", output.local(run.sent_at, run.zone)),
            ("finished", output.local(run.finished_at, run.zone)),
            ("waits", " ".join(run.why)),
            ("reason", run.reason and with_local_times(run.reason, run.zone, ENGLISH)),
            ("error", run.error),
            ("result", None if run.result is None else readable_result(run.task, run.result)),
            ("workflow", run.workflow_id),
            ("parent", run.parent_id),
            (
                "children",
                "\n".join(f"{child.id} {child.job or child.task} {child.state}" for child in run.children),
            ),
        ]
    )
    print_steps(run)
    for attempt in run.attempts:
        output.heading(
            f"Attempt {attempt.number}: {attempt.state}" + (f" on {attempt.worker}" if attempt.worker else "")
        )
        output.facts(
            [
                ("started", output.local(attempt.started_at, run.zone)),
                ("finished", output.local(attempt.finished_at, run.zone)),
                ("reason", attempt.reason),
            ]
        )
        if attempt.traceback or attempt.error:
            output.say((attempt.traceback or attempt.error or "").rstrip())
    print_actions(run.actions)
