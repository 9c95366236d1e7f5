"""Runs as a table for the terminal."""

from rich import box
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

COLOURS = {"succeeded": "green", "running": "cyan", "failed": "red", "timeout": "red", "lost": "red"}


def newest_runs(tempus, number):
    """A workflow is one line. The console draws its steps."""
    return [run for run in tempus.runs.list(limit=10 * number) if not run.workflow_id][:number]


def runs_table(runs, caption=None):
    table = Table(title="Runs, newest first", caption=caption, box=box.SIMPLE_HEAD)
    for heading in ("planned", "job", "state", "late", "took"):
        table.add_column(heading, no_wrap=True)
    table.add_column("outcome")
    for run in runs:
        table.add_row(
            f"{run.planned_at.astimezone():%H:%M:%S}",
            run.job,
            Text(run.state, style=COLOURS.get(run.state, "yellow")),
            between(run.due_at, run.started_at),
            between(run.started_at, run.finished_at),
            outcome(run),
        )
    return table


def outcome(run):
    if run.state == "running" and run.progress:
        return ProgressBar(run.progress.total, run.progress.done, width=20)
    return Text(str(run.error or run.reason or run.result or ""), no_wrap=True, overflow="ellipsis")


def between(start, end):
    return f"{(end - start).total_seconds():.2f}s" if start and end else ""
