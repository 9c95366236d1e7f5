"""The format of a crontab file, as Vixie cron and cronie read it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from celery_tempus.errors import InvalidInput
from celery_tempus.schedules import Cron

MAX_BYTES = 1024 * 1024
_VARIABLE = re.compile(r"""(["']?)([A-Za-z_][\w.-]*)\1[ \t]*=[ \t]*(.*)""")
_PERCENT_OR_ESCAPE = re.compile(r"\\.|%")


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    text: str
    variables: dict[str, str]  # as set above it
    comment: str  # the one directly above it


@dataclass(frozen=True, slots=True)
class Entry:
    """What one line of a crontab says."""

    schedule: Cron
    user: str | None
    command: str
    stdin: str | None


def lines(content: bytes, name: str) -> Iterator[Line]:
    """Yield the lines that are neither blank, nor comments, nor variables."""
    if len(content) > MAX_BYTES:
        raise InvalidInput(f"{name} is larger than the limit of 1 MiB. Split it into several files.")
    try:
        whole = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{name}: line {number} is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in whole:
        raise InvalidInput(f"{name} holds NUL bytes. Save the file as UTF-8 text.")
    variables: dict[str, str] = {}
    comment = ""
    for number, text in enumerate(map(str.strip, re.split(r"\r\n?|\n", whole)), 1):
        if match := _VARIABLE.fullmatch(text):
            variables = {**variables, match[2]: _unquoted(match[3])}
        elif text and not text.startswith("#"):
            yield Line(number, text, variables, comment)
        comment = text.lstrip("# \t") if text.startswith("#") else ""


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def entry(text: str, has_user: bool) -> Entry:
    """Parse a line into its schedule, user, command and input. Raises ValueError."""
    text = text.removeprefix("-")  # cronie's mark for a job that is not logged
    times = 1 if text.startswith("@") else 5
    *fields, rest = text.split(None, times + has_user) or [""]
    if text.lower().startswith("@reboot"):
        raise ValueError("@reboot has no instants; send the task from Celery's beat_init signal instead")
    if len(fields) < times + has_user:
        raise ValueError(f"expected five time fields or an @alias, {'a user, ' * has_user}then a command")
    schedule = _schedule(fields[:times])
    following = fields[times] if has_user else rest.split()[0]
    if re.fullmatch(r"[*?][\d*/,-]*|\d+[,-][\d,-]+|\d", following):
        raise ValueError(f"{following!r} looks like one more time field; a crontab has five")
    if has_user and not re.fullmatch(r"[\w.@\\-]+\$?", following):
        raise ValueError(f"{following!r} is no user name; give --system only for a file with a user column")
    if not has_user and following == "root":
        raise ValueError("its command starts with 'root'; give --system for a file with a user column")
    command, stdin = _split_input(rest)
    if not command:
        raise ValueError("it has no command")
    return Entry(schedule, following if has_user else None, command, stdin)


def _schedule(fields: list[str]) -> Cron:
    # Cron ORs the two days only if neither starts with *, so `*/2` and `mon` must both hold.
    days = fields[2::2]
    must_both_hold = any(day.startswith("*") for day in days) and "*" not in days
    return Cron(" ".join(fields), days="and" if must_both_hold else "or")


def _split_input(text: str) -> tuple[str, str | None]:
    r"""The first bare % ends the command and each later one a line of its input. \% is a percent sign."""
    replacements = {"%": "\n", "\\%": "%"}
    unescaped = _PERCENT_OR_ESCAPE.sub(lambda match: replacements.get(match[0], match[0]), text)
    command, _, stdin = unescaped.partition("\n")
    return command.rstrip(), stdin.removesuffix("\n") + "\n" if stdin else None
