"""Printing. Stored text is never read as markup, and tables fit the terminal."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from typing import Any, TypeVar

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from celery_tempus.admin.views import Done, to_json
from celery_tempus.model.run import DEAD
from celery_tempus.model.text import printable
from celery_tempus.schedules import format_duration, get_zone

_STYLES = {"succeeded": "green", "running": "cyan", **dict.fromkeys(DEAD, "bold red")}
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))

T = TypeVar("T")
Cell = str | Text | None


def text(value: Cell, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable(value or ""), style=style)


def state(name: str) -> Text:
    return text(name, _STYLES.get(name, "yellow"))


def say(*parts: Cell, style: str = "") -> None:
    Console(highlight=False).print(Text(" ").join(text(part, style) for part in parts), soft_wrap=True)


def warn(message: str) -> None:
    click.echo(printable(message), err=True)


def heading(title: str) -> None:
    say()
    say(title, style="bold")


def print_json(value: Any, indent: int | None = 2) -> None:
    click.echo(to_json(value, indent))


def _remember_json(ctx: click.Context, option: click.Parameter, is_given: bool) -> None:
    ctx.meta["tempus.json"] = is_given


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember_json, help="Print JSON."
)


def wants_json() -> bool:
    return bool(click.get_current_context().meta["tempus.json"])


def present(answer: T, for_people: Callable[[T], None] | str, if_empty: str = "") -> None:
    """Print an answer as JSON under --json, and otherwise with a function or as a given sentence."""
    if wants_json():
        print_json(answer)
    elif if_empty and not answer:
        say(if_empty)
    elif isinstance(for_people, str):
        say(for_people)
    else:
        for_people(answer)


def print_done(done: Done) -> None:
    present(done, done.message)


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], rigid: Sequence[str] = ()) -> None:
    """Print a table. The `rigid` columns keep their width, and the others fold so that nothing is cut off."""
    columns = (Column(name, no_wrap=name in rigid, overflow="fold") for name in headings)
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        grid.add_row(*map(text, row))
    Console().print(grid)


def facts(pairs: Iterable[tuple[str, Cell]]) -> None:
    """Print labels beside their values, leaving out the empty ones."""
    grid = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, value in pairs:
        if value:
            grid.add_row(text(label), text(value))
    Console().print(grid)


@contextmanager
def progress(message: str) -> Iterator[None]:
    """Show a spinner on a terminal, and nothing in a pipe."""
    with Console(stderr=True).status(text(message)):
        yield


def relative(moment: datetime | None) -> str:
    if moment is None:
        return ""
    seconds = (moment - datetime.now(timezone.utc)).total_seconds()
    for unit, size in _UNITS:
        if abs(seconds) >= size * (2 if size > 1 else 1):
            amount = f"{round(abs(seconds) / size)}{unit}"
            return f"in {amount}" if seconds > 0 else f"{amount} ago"
    return "now"


def local(moment: datetime | None, zone: str) -> str:
    return f"{moment.astimezone(get_zone(zone)):%Y-%m-%d %H:%M:%S %Z} ({relative(moment)})" if moment else ""


def brief(moment: datetime | None, zone: str) -> str:
    """Format a time for a table's cell. It names the zone, since each row may have another."""
    if moment is None:
        return ""
    there = moment.astimezone(get_zone(zone))
    if abs(moment - datetime.now(timezone.utc)) > timedelta(days=180):
        return f"{there:%Y-%m-%d%n%H:%M:%S %Z}"
    return f"{there:%m-%d %H:%M:%S%n%Z}, {relative(moment)}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return format_duration(
        timedelta(seconds=round(max(seconds, 0), 3 if seconds < 1 else 1 if seconds < 60 else 0))
    )
