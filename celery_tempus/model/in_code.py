"""`beat_schedule` entries whose schedule or arguments cannot be stored, and so stay in beat's code.

Examples are a schedule class with its own `is_due`, and a `BeatLazyFunc` argument. Such a job and its runs
have `in_code` set in their rows, and only a beat that declares the entry plans and publishes them.
"""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

from celery import Celery
from celery.beat import BeatLazyFunc

from celery_tempus.model.text import digest

_SHORTEST_WAIT = 0.01
_LONGEST_WAIT = 10 * 366 * 86_400
_NOT_STATE = ("_app", "app", "_entry", "tz", "utc_enabled")  # they come and go as the object is used
_ADDRESS = re.compile(r"0x[0-9a-f]+")


@dataclass(frozen=True, slots=True)
class CodeEntry:
    """The parts of an entry that JSON cannot hold."""

    schedule: Any | None
    call: tuple[Any, Any, dict[str, Any]] | None  # args, kwargs and options
    app: Celery
    max_interval: float

    def is_due(self, last_run_at: datetime) -> tuple[bool, float]:
        """Ask the schedule object whether it is due, and in how many seconds to ask again."""
        assert self.schedule is not None
        is_due, seconds = self.schedule.is_due(last_run_at.astimezone(self.app.timezone))
        if not isinstance(seconds, (int, float)) or math.isnan(seconds):
            seconds = self.max_interval
        # After a yes, the wait may be all that keeps it from saying yes again. A no can be asked again early.
        longest = _LONGEST_WAIT if is_due else self.max_interval
        return bool(is_due), min(max(seconds, _SHORTEST_WAIT), longest)

    @property
    def version(self) -> str:
        """A digest of the schedule object's state and of its class's source."""
        if self.schedule is None:
            return ""
        state = {
            name: value
            for name, value in getattr(self.schedule, "__dict__", {}).items()
            if name not in _NOT_STATE
        }
        kind: type = type(self.schedule)
        return digest(_ADDRESS.sub("", repr(state)) + _source_of(kind))


@cache
def _source_of(kind: type) -> str:
    try:
        return inspect.getsource(kind)
    except (OSError, TypeError):
        return ""


class InCodeEntries:
    """One beat's entries of that kind. Planning and publishing reach their objects only through this."""

    def __init__(self) -> None:
        self._entries: dict[str, CodeEntry] = {}
        # Has every entry's name. The value is None if its schedule is stored and only its arguments are not.
        self.due_checks: dict[str, Callable[[datetime], tuple[bool, float]] | None] = {}

    def replace(self, entries: Mapping[str, CodeEntry]) -> None:
        """Hold these entries from now on. `due_checks` is changed in place, since planning shares it."""
        self._entries = dict(entries)
        for job in self.due_checks.keys() - entries.keys():
            del self.due_checks[job]
        self.due_checks.update({job: None if e.schedule is None else e.is_due for job, e in entries.items()})

    def options(self, job: str | None) -> dict[str, Any]:
        """Return the `apply_async` options that the job keeps in code, if any."""
        entry = self._entries.get(job or "")
        return entry.call[2] if entry and entry.call else {}

    def arguments(self, job: str | None) -> tuple[list[Any], dict[str, Any]] | None:
        """Return the job's `args` and `kwargs` with each `BeatLazyFunc` called. None if they are stored."""
        entry = self._entries.get(job or "")
        if not (entry and entry.call):
            return None
        args, kwargs, _ = entry.call
        return [*map(_evaluated, args)], {key: _evaluated(value) for key, value in kwargs.items()}


def _evaluated(value: Any) -> Any:
    return value() if isinstance(value, BeatLazyFunc) else value
