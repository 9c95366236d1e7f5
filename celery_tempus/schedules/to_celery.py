"""A job's schedule as one of Celery's, for the code that is handed a `ScheduleEntry`.

Monitors such as Sentry's report a `crontab` or a `schedule` as the times at which runs are expected. So a job
gets one of those only where that is the truth, and otherwise an object that they do not recognise.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from celery import Celery
from celery.schedules import BaseSchedule, crontab, schedstate, schedule

from celery_tempus.celery_hooks.beat_classes import write_crontab_as

from .base import Schedule
from .cron import Cron
from .cron_pattern import split_fields
from .every import Every
from .timetable import Timetable
from .zones import get_zone

_NEVER = timedelta(days=36_500)


class JobSchedule(BaseSchedule):  # type: ignore[misc]
    """Answers Celery's questions from a job's timetable."""

    timetable: Timetable

    def remaining_estimate(self, last_run_at: datetime) -> timedelta:
        following = self.timetable.next_after(self.maybe_make_aware(last_run_at))
        return following - self.maybe_make_aware(self.now()) if following else _NEVER

    def is_due(self, last_run_at: datetime) -> tuple[bool, float]:
        is_due = self.remaining_estimate(last_run_at) <= timedelta(0)
        wait = self.remaining_estimate(self.now() if is_due else last_run_at)
        state: tuple[bool, float] = schedstate(is_due, wait.total_seconds())
        return state


class JobCrontab(JobSchedule, crontab):  # type: ignore[misc]
    """That of a job with one cron line of five fields."""


class JobInterval(JobSchedule, schedule):  # type: ignore[misc]
    """That of a job with one interval."""


def to_celery(app: Celery, whole: Sequence[Schedule], timetable: Timetable, zone: str) -> JobSchedule:
    """`whole` is the job's schedules, or empty if more than these decides its instants."""
    only = whole[0] if len(whole) == 1 else None
    made: JobSchedule
    if type(only) is Every:
        made = JobInterval(only.interval, app=app)
    elif type(only) is Cron and (fields := _five_fields(only)):
        made, zone = JobCrontab(app=app), only.timezone or zone
        write_crontab_as(made, fields)
    else:
        made = JobSchedule(app=app)
    made.timetable, made.tz = timetable, get_zone(zone)
    return made


def _five_fields(cron: Cron) -> list[str] | None:
    """Return the line as any cron reads it, if there is such a line."""
    second, *fields = (field.replace("?", "*") for field in split_fields(cron.expr))
    needs_both_days = cron.days == "and" and "*" not in (fields[2], fields[4])
    return fields if second == "0" and not needs_both_days else None
