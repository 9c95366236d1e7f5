"""When a job is next due: cron, intervals, one-shots and Celery's own schedules. No I/O.

An "instant" is one time at which a schedule fires. timetable.py merges the schedules of a job.
"""

from .at import At
from .base import Schedule
from .cron import Cron
from .durations import format_duration, parse_duration
from .every import Every
from .from_celery import needs_code
from .in_code import InCode
from .instants import parse_instant, to_utc
from .parse import parse_schedule
from .solar import Solar
from .timetable import Timetable
from .zones import get_zone

__all__ = [
    "At",
    "Cron",
    "Every",
    "InCode",
    "Schedule",
    "Solar",
    "Timetable",
    "format_duration",
    "get_zone",
    "needs_code",
    "parse_duration",
    "parse_instant",
    "parse_schedule",
    "to_utc",
]
