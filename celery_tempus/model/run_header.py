"""The headers that tie a message to one attempt of a run, and from which its row can be made again."""

from __future__ import annotations

import json
from datetime import datetime, timezone
from typing import Any, NamedTuple, get_args

from celery_tempus.model.run import Trigger
from celery_tempus.model.text import is_name

HEADER = "tempus"  # a plain message's `RunHeader`
SEALED_HEADER = "tempus_sealed"  # a sealed one's; 0.1.0 would fail the run if it found the other header
ORIGIN_HEADER = "tempus_origin"

_encoder = json.JSONEncoder(separators=(",", ":"))


class RunHeader(NamedTuple):
    """Which attempt of which run a message may start."""

    store_id: str
    run_id: str
    attempt: int
    queue: str = ""
    is_sealed: bool = False

    def as_header(self) -> str:
        return f"{self.store_id}:{self.attempt}:{len(self.run_id)}:{self.run_id}{self.queue}"

    @classmethod
    def from_header(cls, text: object, is_sealed: bool) -> RunHeader:
        """Raises ValueError."""
        store_id, attempt, length, rest = str(text).split(":", 3)
        return cls(store_id, rest[: int(length)], int(attempt), rest[int(length) :], is_sealed)


class Origin(NamedTuple):
    """What a run's row holds and Celery's message does not."""

    published_at: datetime
    planned_at: datetime
    instant: datetime | None
    expires_at: datetime | None
    trigger: Trigger
    job: str | None
    lock_key: str | None
    parent_id: str | None
    task_retry_json: str | None  # for a worker that lacks the task
    # The request's fields of these names. In Celery's own headers, a worker would wait or revoke by them.
    eta: str | None = None
    expires: str | None = None
    limits: list[dict[str, Any]] | None = None  # those that it names itself, apart from its task's

    def restore_times(self, request: dict[str, Any]) -> None:
        """Give a task's request its `eta` and `expires`, once the worker has stopped judging by them."""
        request.update({name: time for name in ("eta", "expires") if (time := getattr(self, name))})

    def as_header(self) -> str:
        return _encoder.encode([*(moment and moment.timestamp() for moment in self[:4]), *self[4:]])

    @classmethod
    def from_header(cls, text: object) -> Origin:
        """Raises ValueError. A newer release may add fields at the end."""
        try:
            fields = json.loads(str(text))[: len(cls._fields)]
            times = [seconds and datetime.fromtimestamp(seconds, timezone.utc) for seconds in fields[:4]]
            origin = cls._make([*times, *fields[4:]])
            names = filter(None, (origin.job, origin.lock_key, origin.parent_id))
            if times[0] and times[1] and origin.trigger in get_args(Trigger) and all(map(is_name, names)):
                return origin
        except (TypeError, KeyError, AttributeError, OverflowError, OSError):
            pass
        raise ValueError("it does not describe a run")
