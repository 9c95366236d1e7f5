"""The daylight-saving rule: from a pattern's wall times to instants in a zone."""

from datetime import datetime, tzinfo
from functools import lru_cache
from typing import Protocol

from .zones import SECOND, UTC, clock_change, readings, wall_time

_EARLIEST = datetime(1, 1, 3, tzinfo=UTC)  # before this, some zones have no wall time
_MAX_GAPS = 100  # a pattern can match nothing but the hour that is skipped every spring


class Pattern(Protocol):
    """The wall times of a cron expression or a recurrence rule."""

    @property
    def fixed(self) -> bool:
        """Whether it keeps to wall time when the clocks change, rather than to real time."""

    def next_wall(self, wall: datetime) -> datetime | None: ...

    def __hash__(self) -> int: ...


@lru_cache(maxsize=1024)  # many jobs share an expression, and come due together
def next_instant(pattern: Pattern, zone: tzinfo, skip_gap: bool, after: datetime) -> datetime | None:
    """The first firing after a UTC instant that is a whole second."""
    try:
        return _next_instant(pattern, zone, skip_gap, max(after, _EARLIEST))
    except OverflowError:
        return None


def _next_instant(pattern: Pattern, zone: tzinfo, skip_gap: bool, after: datetime) -> datetime | None:
    wall = wall_time(after, zone)
    first, second = readings(wall, zone)
    if first < second:  # the search starts inside a repeated hour
        change = clock_change(first, second, zone)
        start = wall_time(change, zone)
        end = start + (second - first)
        if not pattern.fixed:
            match = pattern.next_wall(wall)
            if match and match < end:
                return after + (match - wall)
            if after < change:  # the second pass is still to come
                match = pattern.next_wall(start - SECOND)
                if match and match < end:
                    return change + (match - start)
        elif after >= change:
            wall = end - SECOND

    for _ in range(_MAX_GAPS):
        match = pattern.next_wall(wall)
        if match is None:
            break
        first, second = readings(match, zone)
        if first <= second:
            return first
        gap_end = clock_change(second, first, zone)
        if pattern.fixed and not skip_gap:
            return gap_end
        wall = wall_time(gap_end, zone) - SECOND
    return None
