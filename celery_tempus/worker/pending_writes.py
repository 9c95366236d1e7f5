"""Writes that a worker must make, kept in order and repeated until the database takes them."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from celery_tempus.db.store import Store
from celery_tempus.errors import StoreUnavailable
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.text import describe_error

logger = logging.getLogger("celery_tempus")

_UNRECORDED = "The rest of its outcome could not be recorded."


class _PendingWrite(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    not_before: float


class PendingWrites:
    """A queue that any thread adds to, and one thread writes from."""

    def __init__(self, store: Store) -> None:
        self.added = threading.Event()
        self._store = store
        self._writes: deque[_PendingWrite] = deque()

    def __len__(self) -> int:
        return len(self._writes)

    def add(self, function: Callable[..., Any], *arguments: Any, wait: float = 0) -> None:
        """Have a store function run in a transaction, now or when the database is back."""
        self._writes.append(_PendingWrite(function, arguments, time.monotonic() + wait))
        self.added.set()

    def write_for(self, seconds: float) -> None:
        """Make the writes that are due, for so long at most. Raises StoreUnavailable."""
        deadline = time.monotonic() + seconds
        while self._writes and self._writes[0].not_before <= time.monotonic() < deadline:
            write = self._writes[0]
            try:
                self._store.write(write.function, *write.arguments)
            except StoreUnavailable:
                raise
            except Exception as error:
                logger.exception("A report cannot be written: %s", describe_error(error))
                self._add_bare_ending(write, error)
            self._writes.popleft()

    def _add_bare_ending(self, write: _PendingWrite, error: Exception) -> None:
        """End a run whose outcome the store refuses, or it would keep its lock."""
        *about_run, outcome = write.arguments
        if isinstance(outcome, Outcome) and outcome.reason != _UNRECORDED:
            bare = Outcome(outcome.state, error=describe_error(error), reason=_UNRECORDED, final=True)
            self.add(write.function, *about_run, bare)
