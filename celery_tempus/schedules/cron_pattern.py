"""A parsed cron expression, which matches wall times and knows nothing of zones."""

from copy import copy
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from croniter import CroniterBadDateError, croniter

from .cron_fields import DAY_OF_MONTH, DAY_OF_WEEK, HOUR, MINUTE, MONTH, SECOND, Field

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_UNRESTRICTED = ("*", "?")
# croniter looks 50 years ahead, and the rarest day (29 February on a given weekday) comes within 40.
_PROBE = datetime(2000, 1, 1)  # noqa: DTZ001


@dataclass(frozen=True, eq=False)
class Pattern:
    """The wall times that a cron expression matches."""

    fixed: bool  # neither the minute nor the hour starts with *
    parts: tuple[croniter, ...]  # a wall time matches if any of them does

    def next_wall(self, wall: datetime) -> datetime | None:
        """The first matching wall time strictly after this one."""
        return min(filter(None, (_search(part, wall) for part in self.parts)), default=None)


@lru_cache(maxsize=4096)
def parse_pattern(expr: str, and_days: bool) -> Pattern:
    second, minute, hour, day, month, weekday = split_fields(expr.lower())
    clock = f"{_listed(SECOND, second)} {_listed(MINUTE, minute)} {_listed(HOUR, hour)}"
    days, months, weekdays = day_values(day), _listed(MONTH, month), weekday_alternatives(weekday)

    # croniter cannot mix plain weekdays with `#` or `L`, nor OR those with a day of month, so each
    # alternative gets a croniter of its own.
    if and_days or day in _UNRESTRICTED or weekday in _UNRESTRICTED:
        alternatives = [(days, each) for each in weekdays]
    else:
        alternatives = [(days, "*"), *(("*", each) for each in weekdays)]
    parts = (
        croniter(f"{clock} {d} {months} {w}", _PROBE, day_or=False, second_at_beginning=True)
        for d, w in alternatives
    )
    firing = tuple(part for part in parts if _search(part, _PROBE))
    if not firing:
        also = "" if weekday in _UNRESTRICTED else f" on day of week {weekday!r}"
        raise ValueError(f"it never fires: day of month {day!r} does not occur in month {month!r}{also}")
    return Pattern(fixed=not minute.startswith("*") and not hour.startswith("*"), parts=firing)


def _search(part: croniter, wall: datetime) -> datetime | None:
    try:
        return copy(part).get_next(datetime, start_time=wall)  # get_next mutates, and threads share parts
    except CroniterBadDateError:
        return None


def split_fields(expr: str) -> list[str]:
    if expr.startswith("@") and expr not in _ALIASES:
        raise ValueError(f"an alias stands alone and is one of {', '.join(_ALIASES)}")
    fields = _ALIASES.get(expr, expr).split()
    if len(fields) not in (5, 6):
        raise ValueError(
            "expected five fields (minute, hour, day of month, month, day of week) "
            f"or six with the second first, found {len(fields)}"
        )
    return fields if len(fields) == 6 else ["0", *fields]


def _listed(field: Field, text: str) -> str:
    return "*" if text == "*" else ",".join(map(str, sorted(field.values(text))))


def day_values(text: str) -> str:
    """The days of the month that the field matches, in croniter's spelling."""
    if text in _UNRESTRICTED:
        return "*"
    items = text.split(",")
    plain = [item for item in items if item != "l"]
    listed = [_listed(DAY_OF_MONTH, ",".join(plain))] if plain else []
    if "l" in items and listed != ["*"]:
        listed.append("l")
    return ",".join(listed)


def weekday_alternatives(text: str) -> list[str]:
    """The field's alternatives, in croniter's spelling."""
    if text in _UNRESTRICTED:
        return ["*"]
    plain, special = [], set()
    for item in text.split(","):
        if "#" in item:
            weekday, _, nth = item.partition("#")
            if nth not in ("1", "2", "3", "4", "5"):
                raise DAY_OF_WEEK.error(f"the occurrence in {item!r} is not from 1 to 5")
            special.add(f"{DAY_OF_WEEK.number(weekday) % 7}#{nth}")
        elif len(item) > 1 and item.endswith("l"):
            special.add(f"l{DAY_OF_WEEK.number(item[:-1]) % 7}")
        else:
            plain.append(item)
    return sorted(special) + ([_listed(DAY_OF_WEEK, ",".join(plain))] if plain else [])
