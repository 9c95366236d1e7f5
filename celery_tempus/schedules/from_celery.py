"""Celery's schedule classes, as schedules that can be stored."""

from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any

from celery.schedules import crontab, schedule, solar

from celery_tempus.celery_hooks.beat_classes import CRONTAB_FIELDS, changed_methods, crontab_as_written

from .base import Schedule
from .cron import Cron
from .cron_fields import DAY_OF_MONTH, DAY_OF_WEEK, HOUR, MINUTE, MONTH, Field
from .durations import parse_duration
from .every import Every
from .solar import Solar

_MAX_KEPT_TEXT = 190  # five such fields still fit in a cron expression
_VALUES = attrgetter(*CRONTAB_FIELDS)
_DECIDING_METHODS = ("is_due", "remaining_estimate", "remaining_delta", "now", "maybe_make_aware", "to_local")
_OBSERVER = attrgetter(
    "method", "use_center", "cal.lat", "cal.lon", "cal.elev", "cal.horizon", "cal.pressure"
)


def needs_code(value: Any) -> bool:
    """Whether this is a Celery-style schedule whose behaviour data cannot hold."""
    if type(value) not in (crontab, schedule, solar):
        return hasattr(value, "is_due")
    state = vars(value)
    if state.get("nowfun") or state.get("relative") or changed_methods(value, _DECIDING_METHODS):
        return True
    if "tz" in state and str(state["tz"]) != str(value.app.timezone):
        return True
    if "utc_enabled" in state and state["utc_enabled"] != value.app.conf.enable_utc:
        return True
    return type(value) is solar and _OBSERVER(value) != _OBSERVER(solar(value.event, value.lat, value.lon))


def from_celery(value: Any) -> Schedule | None:
    """The equivalent of a `crontab`, `schedule` or `solar`. None for any other type."""
    if type(value) is crontab:
        return _from_crontab(value)
    if type(value) is schedule:
        return Every(seconds=parse_duration(value.run_every).total_seconds())
    if type(value) is solar:
        return Solar(value.event, float(value.lat), float(value.lon))
    return None


def _from_crontab(tab: Any) -> Cron:
    originals = crontab_as_written(tab)
    if set(map(type, originals)) <= {str, int}:
        values, cron = _cron_as_written(originals)
        if values == _VALUES(tab):  # or they were changed after it was made
            return cron
    return _cron_of(tab)


@lru_cache(maxsize=2048)
def _cron_as_written(originals: tuple[str | int, ...]) -> tuple[Any, Cron]:
    tab = crontab(**dict(zip(CRONTAB_FIELDS, originals, strict=True)))
    return _VALUES(tab), _cron_of(tab)


def _cron_of(tab: Any) -> Cron:
    minutes, hours, days, months, weekdays = zip(_VALUES(tab), crontab_as_written(tab), strict=True)
    minute, hour = _clock_field(MINUTE, *minutes), _clock_field(HOUR, *hours)
    day = "*" if len(days[0]) == 31 else _field(DAY_OF_MONTH, *days)
    month = _field(MONTH, *months)
    weekday = "*" if len(weekdays[0]) == 7 else _field(DAY_OF_WEEK, *weekdays)
    return Cron(f"{minute} {hour} {day} {month} {weekday}", days="or" if "*" in (day, weekday) else "and")


def _clock_field(field: Field, values: set[int], original: object) -> str:
    """Like `_field`, but keeps a leading `*`, which decides how daylight saving is treated."""
    text = _field(field, values, original)
    if text.startswith("*") or not (isinstance(original, str) and original.startswith("*")):
        return text
    for step in range(1, field.high + 2):
        stepped = set(range(0, field.high + 1, step))
        if stepped <= values:
            return ",".join([f"*/{step}", *_ranges(values - stepped)])
    return text


def _field(field: Field, values: set[int], original: object) -> str:
    """The author's own text where it means the same here as in Celery, otherwise the values spelled out."""
    if not values or not all(isinstance(value, int) for value in values):
        raise ValueError(f"the {field.name} field of a crontab needs whole numbers, got {original!r:.80}")
    if isinstance(original, str) and len(original) <= _MAX_KEPT_TEXT:
        with suppress(ValueError):
            if field.values(original.lower()) == values:
                return original
    return ",".join(_ranges(values))


def _ranges(values: set[int]) -> list[str]:
    items = []
    for _, pairs in groupby(enumerate(sorted(values)), key=lambda pair: pair[1] - pair[0]):
        run = [str(int(value)) for _, value in pairs]
        items += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return items
