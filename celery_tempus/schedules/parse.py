"""From whatever a user wrote as a schedule to a `Schedule`."""

from collections.abc import Mapping
from datetime import timedelta
from functools import lru_cache
from typing import Any

from .at import At
from .base import Schedule
from .cron import Cron
from .durations import parse_duration
from .every import Every
from .from_celery import from_celery, needs_code
from .in_code import InCode
from .rrule import RRule
from .solar import Solar

# Each kind of data form, with the keys that may stand beside it.
_OPTIONS = {
    "cron": ("timezone", "gap", "days"),
    "rrule": ("start", "timezone"),
    "every": (),
    "at": (),
    "solar": ("lat", "lon"),
    "in_code": (),
}


def parse_schedule(value: object) -> Schedule:
    """A schedule from cron or rule text, a data form, seconds, a timedelta or one of Celery's classes."""
    if isinstance(value, Schedule):
        return value
    if isinstance(value, str):
        return RRule(value) if "FREQ=" in value.upper() else Cron(value)
    if isinstance(value, Mapping):
        return _from_data(value)
    if isinstance(value, timedelta | int | float) and not isinstance(value, bool):
        return _every(value)
    if needs_code(value):
        raise ValueError(
            f"this {type(value).__name__} cannot be stored: custom schedule classes, nowfun, "
            "relative=True and a tz or method of its own only work in beat_schedule"
        )
    converted = from_celery(value)
    if converted is None:
        raise ValueError(
            f"{value!r:.80} is not a schedule; give cron text, Cron, RRule, Every, At, seconds, a timedelta, "
            "or Celery's crontab or solar"
        )
    return converted


def _from_data(data: Mapping[Any, Any]) -> Schedule:
    kinds = [key for key in data if key in _OPTIONS]
    if len(kinds) != 1:
        found = ", ".join(map(repr, data)) or "none"
        raise ValueError(f"a schedule has exactly one of the keys {', '.join(_OPTIONS)}; found {found:.200}")
    kind = kinds[0]
    options = {key: value for key, value in data.items() if key != kind}
    if unknown := ", ".join(repr(key) for key in options if key not in _OPTIONS[kind]):
        allowed = ", ".join(_OPTIONS[kind]) or "no other key"
        raise ValueError(f"unknown key {unknown:.200} in a schedule: {kind!r} takes {allowed}")
    match kind:
        case "cron":
            return Cron(data[kind], **options)
        case "rrule":
            return RRule(data[kind], **options)
        case "every":
            return _every(data[kind])
        case "at":
            return At(data[kind])
        case "solar":
            if missing := [key for key in _OPTIONS[kind] if key not in options]:
                raise ValueError(f"a solar schedule needs {' and '.join(missing)}")
            return Solar(data[kind], **options)
        case _:
            return InCode(data[kind])


def _every(duration: object) -> Every:
    is_plain = type(duration) in (int, float, str, timedelta)
    return (_shared_every if is_plain else _new_every)(duration)


def _new_every(duration: Any) -> Every:
    return Every(seconds=parse_duration(duration).total_seconds())


# Exact arithmetic is slow, and many jobs share an interval.
_shared_every = lru_cache(maxsize=1024, typed=True)(_new_every)
