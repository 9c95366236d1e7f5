"""The header that ties a message to one attempt of a run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

HEADER = "tempus"


class Ticket(NamedTuple):
    store_id: str
    run_id: str
    attempt: int
    queue: str = ""

    def as_header(self) -> str:
        return f"{self.store_id}:{self.attempt}:{len(self.run_id)}:{self.run_id}{self.queue}"


def read_ticket(headers: Mapping[str, Any] | None, task_id: str | None) -> Ticket | None:
    """None for an ordinary message, also for one that copied its headers from another task's."""
    try:
        store_id, attempt, length, rest = (headers or {})[HEADER].split(":", 3)
        ticket = Ticket(store_id, rest[: int(length)], int(attempt), rest[int(length) :])
    except (KeyError, ValueError, AttributeError, TypeError):
        return None
    return ticket if ticket.run_id == task_id else None
