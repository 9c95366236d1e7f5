"""Prints a run's progress and its log."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from celery_tempus.admin import Admin
from celery_tempus.admin.views import ProgressView, RunLog
from celery_tempus.cli import output
from celery_tempus.errors import StoreUnavailable
from celery_tempus.model.log_lines import LogTail
from celery_tempus.model.text import quantity
from celery_tempus.outage_log import Outage

_POLL_INTERVAL = 0.5
ONLY_FAILURES = "Without `logs` on its job, a run's log is stored only when an attempt has not succeeded."


def in_words(progress: ProgressView | None) -> str:
    if progress is None:
        return ""
    words = f"{round(progress.done, 2):,}"
    if progress.total is not None and progress.fraction is not None:
        words += f" of {round(progress.total, 2):,} ({int(progress.fraction * 100)}%)"
    return f"{words}: {progress.message}" if progress.message else words


@contextmanager
def progress_bar(waiting: str) -> Iterator[Callable[[ProgressView | None], None]]:
    """Show a bar on a terminal, and nothing in a pipe. Yields the function that moves it."""
    with Live(console=Console(stderr=True), transient=True) as live:

        def show(progress: ProgressView | None) -> None:
            fraction = progress.fraction if progress else None
            bar = ProgressBar(total=1, completed=fraction or 0, width=30, pulse=fraction is None)
            line = Table.grid(Column(), Column(no_wrap=True, ratio=1), padding=(0, 1), expand=True)
            line.add_row(bar, output.text(in_words(progress) or waiting))
            live.update(line, refresh=True)

        yield show


def print_lines(log: RunLog, seen: int = 0) -> None:
    """Print the lines that follow the first `seen`, and say how many of those are not kept."""
    lines = LogTail(tuple(log.lines), log.line_count).after(seen)
    if (dropped := log.line_count - seen - len(lines)) > 0:
        output.warn(f"[{quantity(dropped, 'line')} not kept]")
    if lines:
        output.say("\n".join(lines))


def follow(admin: Admin, id: str, attempt: int | None) -> None:
    """Print lines as they are stored, until the given attempt has ended, or else the run."""
    log, seen = admin.runs.logs(id, attempt), 0
    if not (log.is_stored_live or log.is_complete):
        output.warn(ONLY_FAILURES)
    outage, number = Outage("The store", "Waiting for it."), log.attempt
    while True:
        if log.attempt == number:
            print_lines(log, seen)
            seen = max(seen, log.line_count)
            if log.is_complete and (attempt or not log.has_next_attempt):
                return
            if log.is_complete:
                number, seen = number + 1, 0
                output.warn(f"Attempt {number}:")
        time.sleep(_POLL_INTERVAL)
        try:
            log = admin.runs.logs(log.run_id, number)
        except StoreUnavailable as error:
            outage.report(error)
        else:
            outage.end()
