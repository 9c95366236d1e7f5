"""Schedules as one line of text, as people type them and as a model's column holds them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from celery_tempus.model.fields import problems
from celery_tempus.model.timing import Timing
from celery_tempus.schedules import At, Every, Schedule, format_duration
from celery_tempus.sources.files import job_files

HELP = "A cron expression such as 0 9 * * mon, or every 90m, or at 2027-03-01T09:00."


def parse(text: str) -> tuple[Schedule, ...]:
    """Read a cron expression, `every ...`, `at ...`, or a jobs file's schedule as JSON. Raises ValueError."""
    data: Any = text
    if text.startswith(("{", "[")):
        data = job_files.load(text, "json")
    elif found := re.fullmatch(r"(every|at)\s+(.+)", text, re.IGNORECASE):
        data = {found[1].lower(): found[2]}
    try:
        return Timing(schedule=data).schedule
    except ValueError as error:
        raise ValueError("; ".join(message for _, message in problems(error))) from None


def as_text(schedules: Sequence[Schedule]) -> str:
    """Write schedules so that `parse` gives them back."""
    if len(schedules) != 1:
        return as_json(schedules) if schedules else ""
    (schedule,) = schedules
    data: Any = schedule.to_data()
    if isinstance(schedule, Every):
        return f"every {format_duration(schedule.interval)}"
    if isinstance(schedule, At):
        return f"at {data['at']}"
    return data if isinstance(data, str) else json.dumps(data)


def as_lines(schedules: Sequence[Schedule]) -> str:
    """Like `as_text`, where there is room for the lines of a recurrence rule."""
    data: Any = schedules[0].to_data() if len(schedules) == 1 else None
    return data["rrule"] if isinstance(data, dict) and [*data] == ["rrule"] else as_text(schedules)


def as_json(schedules: Sequence[Schedule]) -> str:
    return json.dumps([schedule.to_data() for schedule in schedules])
