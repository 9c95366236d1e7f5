"""What applying a source's jobs did, or would do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Action = Literal["created", "updated", "unchanged", "resumed", "retired", "refused"]


@dataclass(frozen=True, slots=True)
class JobChange:
    """What happened to one job."""

    name: str
    action: Action
    fields: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # before and after; None is the default
    error: str | None = None
    note: str | None = None

    @classmethod
    def between(
        cls, name: str, action: Action, before: Mapping[str, Any], after: Mapping[str, Any]
    ) -> JobChange:
        pairs = {key: (before.get(key), after.get(key)) for key in {**before, **after} if key != "name"}
        return cls(name, action, {key: (old, new) for key, (old, new) in pairs.items() if old != new})


@dataclass(frozen=True, slots=True)
class SyncReport:
    """What happened to each job of a sync or an import."""

    changes: list[JobChange]

    def names(self, action: Action) -> list[str]:
        """Return the names of the jobs to which this happened, such as `"created"`."""
        return [change.name for change in self.changes if change.action == action]

    @property
    def refused(self) -> list[JobChange]:
        """The changes of the jobs that were refused. Each has the cause in `error`."""
        return [change for change in self.changes if change.action == "refused"]
