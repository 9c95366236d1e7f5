"""A cron expression in a time zone."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, Literal
from zoneinfo import ZoneInfo

from .base import Schedule
from .cron_clock import next_instant
from .cron_pattern import Pattern, parse_pattern
from .zones import get_zone

MAX_LENGTH = 1000


@dataclass(frozen=True, repr=False)
class Cron(Schedule):
    """A schedule from a cron expression of five fields, or of six with the second first.

    `gap` says what happens to a fixed time that daylight saving skips: it runs at the end of the gap, or not
    at all. `days` says whether the day of the month or the day of the week must match, or both, when both are
    restricted.
    """

    expr: str
    timezone: str | None = None
    gap: Literal["run", "skip"] = "run"
    days: Literal["or", "and"] = "or"

    def __post_init__(self) -> None:
        if not isinstance(self.expr, str):
            raise ValueError(f"a cron expression is text such as '0 3 * * *', not {self.expr!r:.80}")
        if len(self.expr) > MAX_LENGTH:
            raise ValueError(f"a cron expression has {MAX_LENGTH} characters at most, not {len(self.expr)}")
        if self.gap not in ("run", "skip"):
            raise ValueError(f"gap must be 'run' or 'skip', not {self.gap!r:.80}")
        if self.days not in ("or", "and"):
            raise ValueError(f"days must be 'or' or 'and', not {self.days!r:.80}")
        if isinstance(self.timezone, ZoneInfo) and self.timezone.key:
            object.__setattr__(self, "timezone", self.timezone.key)
        if self.timezone is not None:
            get_zone(self.timezone)
        object.__setattr__(self, "expr", " ".join(self.expr.split()))
        try:
            self._pattern()
        except ValueError as error:
            raise ValueError(f"invalid cron expression {self.expr!r}: {error}") from None

    def to_data(self) -> str | dict[str, Any]:
        options = self._options()
        return {"cron": self.expr, **options} if options else self.expr

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options().items())
        return f"Cron({self.expr!r}{options})"

    def _options(self) -> dict[str, str]:
        defaults = {"timezone": None, "gap": "run", "days": "or"}
        return {name: value for name in defaults if (value := getattr(self, name)) != defaults[name]}

    def _pattern(self) -> Pattern:
        return parse_pattern(self.expr, self.days == "and")

    def _next(self, after: datetime, zone: tzinfo, origin: datetime) -> datetime | None:
        if self.timezone is not None:
            zone = get_zone(self.timezone)
        return next_instant(self._pattern(), zone, self.gap == "skip", after.replace(microsecond=0))
