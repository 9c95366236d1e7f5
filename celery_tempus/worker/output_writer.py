"""Keeps the output of a worker's attempts in its main process, where it outlives them, and stores it."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field

from kombu.utils.compat import detect_environment

from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Row, chunks
from celery_tempus.engine.runs import outputs
from celery_tempus.engine.runs.outputs import Output
from celery_tempus.model.call import call_of
from celery_tempus.model.log_lines import LogTail
from celery_tempus.model.progress import Progress

_PER_TRANSACTION = 50
_YIELD_EVERY = 0.4
_YIELD_FOR = 0.05


@dataclass(slots=True)
class _Kept:
    row: Row
    stores_log: bool
    progress: Progress | None = None
    log: LogTail = field(default_factory=LogTail)
    version: int = 0  # rises with each change of what is to be stored
    stored_version: int = 0

    @property
    def is_unstored(self) -> bool:
        return self.version > self.stored_version

    def as_output(self) -> Output:
        log = self.log if self.stores_log else LogTail()
        return Output(self.row.id, self.row.attempt, self.version, self.progress, log)


class OutputWriter:
    """The latest output of each running attempt that has any. Adding to it never waits for the database."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[str, _Kept] = {}  # by the claim's token
        self._lock = threading.Lock()
        self._yielded_at = float("-inf")

    def add(self, row: Row, progress: Progress | None, log: LogTail) -> None:
        """Take in what the attempt of a claimed row has reported."""
        with self._lock:
            kept = self._kept.get(row.claim) or self._kept.setdefault(
                row.claim, _Kept(row, call_of(row).logs)
            )
            progress, log = progress or kept.progress, kept.log.joined(log)
            if progress != kept.progress or (kept.stores_log and log != kept.log):
                kept.version += 1
            kept.progress, kept.log = progress, log

    def let_it_write(self, row: Row) -> None:
        """Under gevent, give the greenlet that calls `write` a turn. A task that computes gives it none."""
        kept, now = self._kept.get(row.claim), time.monotonic()
        is_due = kept and kept.is_unstored and now - self._yielded_at > _YIELD_EVERY
        if is_due and detect_environment() != "default":
            self._yielded_at = now
            time.sleep(_YIELD_FOR)

    def write(self) -> None:
        """Store what has changed. Raises StoreError."""
        with self._lock:
            changed = [(kept, kept.as_output()) for kept in self._kept.values() if kept.is_unstored]
        for chunk in chunks(changed, _PER_TRANSACTION):
            self._store.write(outputs.save, [output for _, output in chunk])
            for kept, output in chunk:
                kept.stored_version = output.version

    def end(self, row: Row, has_succeeded: bool) -> Output | None:
        """Forget an attempt that is over, and return what is still to be stored of it."""
        with self._lock:
            kept = self._kept.pop(row.claim, None)
        if kept and kept.log.lines and not (has_succeeded or kept.stores_log):
            kept.stores_log, kept.version = True, kept.version + 1
        return kept.as_output() if kept and kept.is_unstored else None
