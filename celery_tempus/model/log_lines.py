"""The end of an attempt's log: bounded, masked, and safe to store and to print."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from celery_tempus.model.passwords import hide_passwords
from celery_tempus.model.text import printable

MAX_LINES = 200
MAX_BYTES = 64 * 1024
MAX_LINE = 2_000
_MARGIN = 1_000  # longer than any secret that is known only by what follows it
LONGEST_READ = MAX_LINE + _MARGIN  # `shown` needs no more of a line than this

_CUT = " [cut]"
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,40}m")


def shown(line: str) -> str:
    """Mask a line, replace its control characters and cut it if it is long."""
    text = hide_passwords(printable(_COLOURS.sub("", line[:LONGEST_READ]).rstrip("\r")))
    if len(line) >= LONGEST_READ:
        text = text[:-_MARGIN]  # its end may be the first half of a secret
    elif len(text) <= MAX_LINE:
        return text
    return text[: MAX_LINE - len(_CUT)] + _CUT


def last_that_fit(newest_first: Iterable[str]) -> tuple[str, ...]:
    """Take lines until a log is full, and return them oldest first."""
    lines: list[str] = []
    room = MAX_BYTES
    for line in newest_first:
        room -= len(line.encode()) + 1
        if room < 0 or len(lines) == MAX_LINES:
            break
        lines.append(line)
    return tuple(reversed(lines))


class LogTail(NamedTuple):
    """The last lines of a log, and how many it has in all."""

    lines: tuple[str, ...] = ()
    total: int = 0

    def after(self, seen: int) -> tuple[str, ...]:
        """The lines that follow the log's first `seen`, as far as they are kept."""
        return self.lines[seen - self.total :] if seen < self.total else ()

    def joined(self, later: LogTail) -> LogTail:
        """Add another tail of the same log, which may overlap this one or leave a gap."""
        if later.total <= self.total:
            return self
        new = later.after(self.total)
        before = self.lines if self.total + len(new) == later.total else ()
        return LogTail(last_that_fit(reversed(before + new)), later.total)
