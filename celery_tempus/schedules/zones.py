"""Time zones, and how their wall times map to instants."""

from datetime import datetime, timedelta, timezone, tzinfo
from difflib import get_close_matches
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

UTC = timezone.utc
SECOND = timedelta(seconds=1)


def get_zone(name: str) -> ZoneInfo:
    """The IANA zone of that name."""
    if not isinstance(name, str):
        raise ValueError(f"a time zone is an IANA name such as 'Europe/Paris', not {name!r}")
    return _load(name)


@lru_cache(maxsize=1024)
def _load(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError, ImportError):  # the name is read as a path or a module
        guess = _closest(name)
        hint = f"did you mean {guess!r}?" if guess else "use an IANA name such as 'Europe/Paris'"
        raise ValueError(f"unknown time zone {name[:80]!r}; {hint}") from None


def _closest(name: str) -> str | None:
    zones = sorted(available_timezones())
    spellings = {zone.rpartition("/")[2].lower(): zone for zone in zones}  # people often give only the city
    spellings.update({zone.lower(): zone for zone in zones})
    matches = get_close_matches(name[:80].lower(), spellings, n=1, cutoff=0.7)
    return spellings[matches[0]] if matches else None


def wall_time(instant: datetime, zone: tzinfo) -> datetime:
    """What the zone's clocks show at that instant, as a naive datetime."""
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def readings(wall: datetime, zone: tzinfo) -> tuple[datetime, datetime]:
    """A wall time in UTC, by the offset before a clock change and by the one after it.

    The two are equal for an ordinary time, ascending for a repeated one and descending in a gap.
    """
    return (
        wall.replace(tzinfo=zone, fold=0).astimezone(UTC),
        wall.replace(tzinfo=zone, fold=1).astimezone(UTC),
    )


def clock_change(before: datetime, after: datetime, zone: tzinfo) -> datetime:
    """The instant at which the offset changes, given one instant on each side of it."""
    low, high = before.replace(microsecond=0), after.replace(microsecond=0)
    old_offset = low.astimezone(zone).utcoffset()
    while high - low > SECOND:
        middle = low + (high - low) // SECOND // 2 * SECOND
        if middle.astimezone(zone).utcoffset() == old_offset:
            low = middle
        else:
            high = middle
    return high
