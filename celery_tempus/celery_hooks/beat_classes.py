"""What Celery's scheduler, entry and schedule objects keep private, and whether an app has changed them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter
from types import FunctionType
from typing import Any

CRONTAB_FIELDS = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")

# A crontab's fields as their author wrote them. Sentry and Cronitor read these too.
crontab_as_written = attrgetter(*(f"_orig_{name}" for name in CRONTAB_FIELDS))

_STOCK_MODULES = ("celery.beat", "celery.schedules", "celery_tempus.scheduler.beat")


def write_crontab_as(tab: Any, fields: Sequence[str]) -> None:
    """Give a crontab the text that monitors report, which may be more than Celery can parse."""
    for name, text in zip(CRONTAB_FIELDS, fields, strict=True):
        setattr(tab, f"_orig_{name}", text)


def changed_methods(value: object, names: Iterable[str]) -> list[str]:
    """Return those of these methods that an app has overridden, patched or set on the object itself."""
    places = [vars(place) for place in (value, *type(value).__mro__[:-1])]
    return [name for name in names for place in places if name in place and not _is_stock(place[name])]


def _is_stock(function: object) -> bool:
    # Judged by the exact type and the code's own module, since a wrapper imitates every other mark.
    return type(function) is FunctionType and function.__globals__.get("__name__") in _STOCK_MODULES
