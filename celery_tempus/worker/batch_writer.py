"""Writes claims and successes. A batch is whatever has gathered while the last one was being written."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")

_MOST = 200
_WAIT_FOR_COMPANY = 0.01


class BatchWriter(Generic[T]):
    """Passes what is added, in that order, to `write`, which must not raise.

    An item that nobody waits for is the success of a process that is now free. While `is_more_coming`, that
    process is about to claim, so the batch stays open a moment for it. It does so too after a batch of
    several: the backlog may be in the broker, from which Celery fetches one message at a time.
    """

    def __init__(self, write: Callable[[list[T]], None], is_more_coming: Callable[[], bool]) -> None:
        self._write = write
        self._is_more_coming = is_more_coming
        self._queue: queue.SimpleQueue[tuple[T, bool] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._began: float | None = None

    @property
    def seconds_in_batch(self) -> float:
        began = self._began
        return 0 if began is None else time.monotonic() - began

    def add(self, item: T, is_awaited: bool) -> None:
        self._queue.put((item, is_awaited))
        with self._starting:  # or the thread could be ending, having just found the queue empty
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="tempus-batches", daemon=True)
                thread.start()
                self._thread = thread

    def end(self) -> None:
        """Let the thread end once it has written what it has. It starts again if more is added."""
        self._queue.put(None)

    def _run(self) -> None:
        entries: list[tuple[T, bool] | None] = []
        while True:
            entries = self._gather(is_busy=len(entries) > 1)
            if items := [entry[0] for entry in entries if entry]:
                self._began = time.monotonic()
                self._write(items)
                self._began = None
            if None in entries:
                with self._starting:
                    if self._queue.empty():
                        self._thread = None
                        return

    def _gather(self, is_busy: bool) -> list[tuple[T, bool] | None]:
        entries = [self._queue.get()]
        deadline = time.monotonic() + _WAIT_FOR_COMPANY
        with suppress(queue.Empty):
            while len(entries) < _MOST:
                if not self._queue.empty():
                    entries.append(self._queue.get())
                elif (is_busy or self._is_more_coming()) and _has_free_processes(entries):
                    entries.append(self._queue.get(timeout=max(deadline - time.monotonic(), 0)))
                else:
                    break
        return entries


def _has_free_processes(entries: list[tuple[T, bool] | None]) -> bool:
    return sum(-1 if entry[1] else 1 for entry in entries if entry) > 0
