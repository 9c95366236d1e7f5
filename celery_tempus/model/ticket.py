"""The header that ties a message to one attempt of a run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

HEADER = "tempus"


class Ticket(NamedTuple):
    store_id: str
    run_id: str
    attempt: int
    sent_at: float = 0.0
    queue: str = ""

    def as_header(self) -> str:
        return (
            f"{self.store_id}:{self.attempt}:{self.sent_at:.3f}:{len(self.run_id)}:{self.run_id}{self.queue}"
        )


def read_ticket(headers: Mapping[str, Any] | None, task_id: str | None) -> Ticket | None:
    """None for an ordinary message, also for one that copied its headers from another task's."""
    try:
        store_id, attempt, sent_at, length, rest = (headers or {})[HEADER].split(":", 4)
        ticket = Ticket(store_id, rest[: int(length)], int(attempt), float(sent_at), rest[int(length) :])
    except (KeyError, ValueError, AttributeError, TypeError):
        return None
    return ticket if ticket.run_id == task_id else None
