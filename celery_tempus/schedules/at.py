"""A single instant."""

from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import Any

from .base import Schedule
from .instants import aware_utc, parse_instant, to_utc


@dataclass(frozen=True, init=False, repr=False)
class At(Schedule):
    """A schedule that fires once. A time without a zone is in the job's zone."""

    when: datetime

    def __init__(self, when: datetime | date | str) -> None:
        moment = parse_instant(when)
        object.__setattr__(self, "when", moment if moment.utcoffset() is None else aware_utc(moment))

    def to_data(self) -> dict[str, Any]:
        return {"at": self._text()}

    def __repr__(self) -> str:
        return f"At({self._text()!r})"

    def _text(self) -> str:
        return self.when.isoformat().replace("+00:00", "Z")

    def _instant(self, zone: tzinfo) -> datetime | None:
        try:
            return to_utc(self.when, zone)
        except ValueError:  # the zone's offset pushes it off the calendar
            return None

    def _next(self, after: datetime, zone: tzinfo, origin: datetime) -> datetime | None:
        instant = self._instant(zone)
        return instant if instant is not None and instant > after else None
