"""Reading moments in time and bringing them to UTC."""

import re
from datetime import date, datetime, time, tzinfo

from .zones import UTC, clock_change, readings

# What fromisoformat accepts depends on the Python version, so text is first brought to the form that all
# versions read. Replicas on different versions then agree about a stored value.
_ISO = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)"
    r"(?:[T ](?P<clock>\d\d:\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?:(?P<zulu>Z)|(?P<hours>[+-]\d\d)(?::?(?P<minutes>[0-5]\d))?)?)?",
    re.ASCII | re.IGNORECASE,
)


def parse_instant(value: object) -> datetime:
    """A datetime from a datetime, a date (its midnight) or ISO 8601 text. A naive value stays naive."""
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())
    match = _ISO.fullmatch(value.strip()) if isinstance(value, str) else None
    if match is None:
        raise ValueError(f"{value!r:.80} is not a date and time; write it like '2027-03-01T09:00:00Z'")
    text = f"{match['date']}T{match['clock'] or '00:00'}:{match['second'] or '00'}"
    text += f".{match['fraction'] or '':0<6.6}"
    if match["zulu"] or match["hours"]:
        text += f"{match['hours'] or '+00'}:{match['minutes'] or '00'}"
    try:
        return datetime.fromisoformat(text)
    except ValueError as error:
        raise ValueError(f"{value!r:.80} is not a date and time: {error}") from None


def to_utc(moment: datetime, zone: tzinfo) -> datetime:
    """The instant in UTC. A naive moment is a wall time in the zone.

    A repeated wall time means its first pass, and one that the clocks skip means the end of the gap.
    """
    if moment.utcoffset() is not None:
        return aware_utc(moment)
    try:
        first, second = readings(moment, zone)
        return first if first <= second else clock_change(second, first, zone)
    except OverflowError:
        raise _out_of_range(moment) from None


def aware_utc(instant: datetime) -> datetime:
    """The instant in UTC, the only zone in which Python compares datetimes by real time."""
    if not isinstance(instant, datetime) or instant.utcoffset() is None:
        raise ValueError(f"expected a datetime with a time zone, got {instant!r}")
    try:
        return instant.astimezone(UTC)
    except OverflowError:
        raise _out_of_range(instant) from None


def _out_of_range(moment: datetime) -> ValueError:
    return ValueError(f"{moment.isoformat()} lies outside the years 1 to 9999 in UTC")
