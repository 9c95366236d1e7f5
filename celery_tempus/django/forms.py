"""A form field for a schedule."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from itertools import pairwise
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from celery_tempus.schedules import (
    InCode,
    Schedule,
    Timetable,
    format_duration,
    parse_duration,
    parse_schedule,
)
from celery_tempus.sources import schedule_text

_INSTANTS_COMPARED = 200


def to_schedule(value: Any) -> Schedule:
    """Turn text, or anything that a job takes as one schedule, into a `Schedule`. Raises ValidationError."""
    try:
        schedules = schedule_text.parse(value.strip()) if isinstance(value, str) else (parse_schedule(value),)
        if len(schedules) != 1 or isinstance(schedules[0], InCode):
            raise ValueError("give one cron expression, interval or time")
    except ValueError as error:
        raise ValidationError("This is not a schedule: %(cause)s", "invalid", {"cause": str(error)}) from None
    return schedules[0]


def check_interval(schedule: Schedule, shortest: timedelta | float | str | None) -> None:
    """Raise ValidationError if two of the schedule's next instants are closer together than allowed."""
    if shortest is None:
        return
    least, now = parse_duration(shortest), datetime.now(timezone.utc)
    timetable, instants = Timetable([schedule], "UTC", now), [now]
    while len(instants) < _INSTANTS_COMPARED and (following := timetable.next_after(instants[-1])):
        instants.append(following)
    if any(later - earlier < least for earlier, later in pairwise(instants[1:])):
        message = "This is too often: runs must be at least %(least)s apart."
        raise ValidationError(message, "min_interval", {"least": format_duration(least)})


class ScheduleField(forms.CharField):
    """A form field that turns a line of text into a schedule, or into None if it is empty.

    With `min_interval`, it refuses a schedule that fires more often than that.
    """

    def __init__(self, *, min_interval: timedelta | float | str | None = None, **options: Any) -> None:
        self.min_interval = min_interval
        super().__init__(**{**options, "help_text": options.get("help_text") or schedule_text.HELP})

    def prepare_value(self, value: Any) -> Any:
        return schedule_text.as_text([value]) if isinstance(value, Schedule) else value

    def clean(self, value: Any) -> Schedule | None:
        text = super().clean(self.prepare_value(value))
        if not text:
            return None
        schedule = to_schedule(text)
        check_interval(schedule, self.min_interval)
        return schedule

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool(super().has_changed(self.prepare_value(initial), data))
