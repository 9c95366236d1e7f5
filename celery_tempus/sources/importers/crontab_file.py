"""The format of a crontab file, as Vixie cron and cronie read it."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from celery_tempus.errors import InvalidInput
from celery_tempus.schedules import Cron

MAX_BYTES = 1024 * 1024
_VARIABLE = re.compile(r"""(["']?)([A-Za-z_][\w.-]*)\1[ \t]*=[ \t]*(.*)""")
_PERCENT_OR_ESCAPE = re.compile(r"\\.|%")
_USER = re.compile(r"[\w.@\\-]+\$?")
_OPTION = re.compile(r"(-\S*)\s*")
# Accounts that the machine of the import may lack, or have as programs too.
_ACCOUNTS = re.compile(
    "root|www-data|apache|nginx|nobody|postgres|mysql|backup|daemon|ubuntu|ec2-user|deploy"
)
_BUILT_IN = re.compile(r"\.|cd|command|echo|eval|exec|export|for|if|set|source|test|time|ulimit|umask|while")
_INTERPRETERS = re.compile(r"(php|python|ruby|perl|node|java|bash|docker|bundle|npm|curl|wget)[\d.]*")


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
    options: str  # the letters of cron's own, such as -n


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


def entry(text: str, has_user: bool | None) -> Entry:
    """Parse a line into its schedule, user, command and input. Raises ValueError.

    With `has_user` None, nobody has said whether there is a user column, and a line in doubt is refused.
    """
    is_in_doubt, has_user = has_user is None, bool(has_user)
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
    if has_user and (following.startswith("-") or not _USER.fullmatch(following)):
        raise ValueError(f"{following!r} is no user name; give --system only for a file with a user column")
    if is_in_doubt and _may_start_with_user(rest):
        raise ValueError(
            f"{following!r} may be a user or a program; "
            "give --system if the file has a user column, and --no-system if it has none"
        )
    options, rest = _split_options(rest)
    command, stdin = _split_input(rest)
    if not command:
        raise ValueError("it has no command")
    return Entry(schedule, following if has_user else None, command, stdin, options)


def _may_start_with_user(text: str) -> bool:
    first, *others = text.split()
    if not others or first.startswith("-") or not _USER.fullmatch(first):
        return False
    if _ACCOUNTS.fullmatch(first):
        return True
    is_program = _BUILT_IN.fullmatch(first) or _INTERPRETERS.fullmatch(first) or shutil.which(first)
    can_be_command = others[0] == "-n" or not re.match(r"[-|&;#]|\d*[<>]", others[0])
    return can_be_command and not is_program


def _split_options(text: str) -> tuple[str, str]:
    """Take off what cronie and the BSDs read before a command: -n mails only failures, -q logs nothing."""
    letters = ""
    while found := _OPTION.match(text):
        if not re.fullmatch("-[nq]+", found[1]):
            hint = 'remove it, and give the job overlap="skip"' if "s" in found[1] else "remove it"
            raise ValueError(f"{found[1]!r} before the command is an option that is not converted; {hint}")
        letters, text = letters + found[1][1:], text[found.end() :]
    return letters, text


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
