"""A `beat_schedule` entry whose schedule or arguments cannot be stored, and so stay in beat's code."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from celery import Celery
from celery.beat import BeatLazyFunc

_SHORTEST_WAIT = 0.01


@dataclass(frozen=True, slots=True)
class CodeEntry:
    """The parts of an entry that JSON cannot hold."""

    schedule: Any | None
    call: tuple[Any, Any, dict[str, Any]] | None  # args, kwargs and options
    app: Celery
    max_interval: float

    def ask(self, last_run_at: datetime) -> tuple[bool, float]:
        assert self.schedule is not None
        is_due, seconds = self.schedule.is_due(last_run_at.astimezone(self.app.timezone))
        if not isinstance(seconds, (int, float)):
            seconds = self.max_interval
        return bool(is_due), min(max(seconds, _SHORTEST_WAIT), self.max_interval)

    def evaluate_arguments(self) -> tuple[list[Any], dict[str, Any]]:
        assert self.call is not None
        args, kwargs, _ = self.call
        return [*map(_evaluated, args)], {key: _evaluated(value) for key, value in kwargs.items()}


def _evaluated(value: Any) -> Any:
    return value() if isinstance(value, BeatLazyFunc) else value
