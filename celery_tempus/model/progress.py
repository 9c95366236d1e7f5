"""How far an attempt has got."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from celery_tempus.errors import InvalidInput


@dataclass(frozen=True, slots=True)
class Progress:
    """What a task last gave to `report_progress`."""

    done: int | float
    total: int | float | None = None
    message: str | None = None

    @property
    def fraction(self) -> float | None:
        """From 0 to 1, or None without a total."""
        if self.total is None or self.total < 0:
            return None
        return min(max(self.done / self.total, 0), 1) if self.total else 1


def as_amount(name: str, value: Any) -> int | float:
    """Turn any kind of number into one that JSON holds. Raises InvalidInput."""
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(value):
            return int(value) if isinstance(value, (int, Integral)) else float(value)
    given = value if isinstance(value, float) else f"this {type(value).__name__}"
    raise InvalidInput(f"report_progress: `{name}` must be a finite number, not {given}.")
