"""The numbers behind the overview's charts."""

from __future__ import annotations

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

from celery_tempus.admin.base import BaseService
from celery_tempus.model.run import DEAD, NOT_RUN
from celery_tempus.model.timing import TICK, decode_timing
from celery_tempus.queries import chart_data

DAY = timedelta(days=1)
SLOT = timedelta(minutes=15)
_BARS = 48
_STEPS = (5, 15, 30, 60, 120, 300, 600, 900, 1800)
_MAX_GROUPS = 20_000
_TIME_BUDGET = 1.5
_MAX_EXAMPLES = 3


@dataclass(slots=True)
class Bar:
    """The runs of one span of the past, by outcome."""

    start: datetime
    counts: Counter[str] = field(default_factory=Counter)  # succeeded, failed, not_run and other
    late: float = 0.0


@dataclass(slots=True)
class Slot:
    """The jobs that start in one quarter of an hour."""

    start: datetime
    jobs: int = 0
    examples: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Timeline:
    """The coming day. It is not whole if there were too many schedules to compute in time."""

    slots: list[Slot]
    is_whole: bool


def _floor(moment: datetime, seconds: float) -> datetime:
    return datetime.fromtimestamp(moment.timestamp() // seconds * seconds, timezone.utc)


def _kind(state: str) -> str:
    if state in DEAD:
        return "failed"
    return "not_run" if state in NOT_RUN else "succeeded" if state == "succeeded" else "other"


class ChartService(BaseService):
    """Computes the overview's charts."""

    def outcomes(self) -> list[Bar]:
        """Count the last day's runs by outcome, in bars that are narrower if the history is shorter."""
        now, within = self._store.now(), self._access.within
        first = self._store.read(chart_data.earliest, within, now - DAY)
        if first is None:
            return []
        step = next(
            (step for step in _STEPS if step * _BARS >= (now - first.created_at).total_seconds()), _STEPS[-1]
        )
        start = _floor(now, step) - timedelta(seconds=step * _BARS)
        bars = [Bar(start + timedelta(seconds=step * number)) for number in range(_BARS + 1)]
        for row in self._store.read(chart_data.outcomes, within, first.seq, start, step):
            if row.bucket is not None and 0 <= row.bucket <= _BARS:
                bar = bars[int(row.bucket)]
                bar.counts[_kind(row.state)] += row.number
                bar.late = max(bar.late, float(row.late or 0))
        return bars

    def timeline(self) -> Timeline:
        """Count the jobs that start in each quarter of an hour of the coming day."""
        now = self._store.now()
        start = _floor(now, SLOT.total_seconds())
        slots = [Slot(start + number * SLOT) for number in range(DAY // SLOT)]
        groups = self._store.read(chart_data.coming, self._access.within, start + DAY, _MAX_GROUPS)
        deadline = time.monotonic() + _TIME_BUDGET
        for group in groups:
            # Past the budget, a group counts only at its next instant, which takes no computing.
            with suppress(ValueError):
                timetable = decode_timing(group.timing_json).timetable(group.zone, group.anchor)
                instant = max(group.next_run_at, start)
                while instant and instant < start + DAY:
                    slot = slots[(instant - start) // SLOT]
                    slot.jobs += group.number
                    slot.examples = [*slot.examples, group.example][:_MAX_EXAMPLES]
                    instant = (
                        timetable.next_after(slot.start + SLOT - TICK)
                        if time.monotonic() < deadline
                        else None
                    )
        return Timeline(slots, is_whole=len(groups) < _MAX_GROUPS and time.monotonic() < deadline)
