"""When a job is next due: cron, recurrence rules, intervals, one-shots and Celery's schedules. No I/O.

An "instant" is one time at which a schedule fires. timetable.py merges the schedules of a job, and
moves their instants by its calendar.
"""

from .at import At
from .base import Schedule
from .calendars import Calendar, parse_calendar
from .cron import Cron
from .durations import format_duration, parse_duration
from .every import Every
from .from_celery import needs_code
from .in_code import InCode
from .instants import parse_instant, to_utc
from .parse import parse_schedule
from .rrule import RRule
from .solar import Solar
from .timetable import Timetable
from .zones import get_zone

__all__ = [
    "At",
    "Calendar",
    "Cron",
    "Every",
    "InCode",
    "RRule",
    "Schedule",
    "Solar",
    "Timetable",
    "format_duration",
    "get_zone",
    "needs_code",
    "parse_calendar",
    "parse_duration",
    "parse_instant",
    "parse_schedule",
    "to_utc",
]
