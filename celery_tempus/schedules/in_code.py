"""The stored stand-in for a schedule that data cannot describe."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any

from .base import Schedule


@dataclass(frozen=True)
class InCode(Schedule):
    """Stands in the store for a `beat_schedule` object with its own `is_due`. It never fires by itself."""

    label: str

    def __post_init__(self) -> None:
        if not isinstance(self.label, str):
            raise ValueError(f"the label of an in_code schedule must be text, not {self.label!r:.80}")

    def to_data(self) -> dict[str, Any]:
        return {"in_code": self.label}

    def _next(self, after: datetime, zone: tzinfo, origin: datetime) -> None:
        return None
