"""What `tempus doctor` finds."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(slots=True)
class Queue:
    name: str
    is_tracked: bool
    why: str


@dataclass(slots=True)
class Entry:
    """A declared job. `stock` is None where stock beat would not fire it, and both are for one in code."""

    name: str
    task: str
    queue: str
    zone: str
    ours: list[datetime] | None
    stock: list[datetime] | None


@dataclass(slots=True)
class Report:
    versions: dict[str, str] = field(default_factory=dict)
    store: str = ""
    broker: str = ""
    guarantees: list[str] = field(default_factory=list)
    queues: list[Queue] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)  # worth knowing, and nothing is wrong
    problems: list[str] = field(default_factory=list)
