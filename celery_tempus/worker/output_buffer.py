"""Gathers an attempt's progress and log lines in the pool, and passes them to the worker's main process."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from celery_tempus.model import log_lines
from celery_tempus.model.log_lines import LONGEST_READ, MAX_LINES, LogTail
from celery_tempus.model.progress import Progress

_PERIOD = 0.5
_RECORDS_AT_ONCE = 10  # in each period, so that a task's last words outlive a crash


class OutputBuffer:
    """Holds back what comes in a rush until the period's end. Only what is passed on is masked."""

    __slots__ = (
        *("_is_closed", "_line_count", "_lines", "_lines_sent", "_lock", "_period_ends", "_pid"),
        *("_progress", "_send", "_sends_in_period", "_timer"),
    )

    def __init__(self, send: Callable[[Progress | None, LogTail], None]) -> None:
        self._send = send
        self._pid = os.getpid()
        self._lock = threading.RLock()  # a signal's handler may log
        self._progress: Progress | None = None  # until it is sent
        self._lines: deque[tuple[datetime | None, str]] = deque(maxlen=MAX_LINES)
        self._line_count = self._lines_sent = self._sends_in_period = 0
        self._period_ends = float("-inf")
        self._timer: threading.Timer | None = None
        self._is_closed = False

    @property
    def has_any(self) -> bool:
        return self._sends_in_period > 0

    def set_progress(self, progress: Progress) -> None:
        if self._is_open():
            with self._lock:
                self._progress = progress
                self._send_or_hold(1)

    def add_record(self, at: datetime, text: str) -> None:
        """Add the lines of one log record. The first of them gets the time."""
        if self._is_open():
            number = text.count("\n") + 1
            lines = text.rsplit("\n", MAX_LINES)[-MAX_LINES:]
            with self._lock:
                self._lines.append((at if number == len(lines) else None, lines[0][:LONGEST_READ]))
                self._lines.extend((None, line[:LONGEST_READ]) for line in lines[1:])
                self._line_count += number
                self._send_or_hold(_RECORDS_AT_ONCE)

    def close(self) -> None:
        """Pass on what is left, and take no more."""
        if self._is_open():
            with self._lock:
                self._is_closed = True
                if self._timer:
                    self._timer.cancel()
                self._flush()

    def _is_open(self) -> bool:
        # A process that the task has forked has a copy, whose lock may be held for good.
        return not self._is_closed and self._pid == os.getpid()

    def _send_or_hold(self, most_in_period: int) -> None:
        left = self._period_ends - time.monotonic()
        if left <= 0 or self._sends_in_period < most_in_period:
            self._flush()
        elif self._timer is None:
            self._timer = timer = threading.Timer(left, self._on_timer)
            timer.name, timer.daemon = "tempus-output", True
            with suppress(RuntimeError):  # out of threads, so it waits for the next line or the end
                timer.start()

    def _on_timer(self) -> None:
        with self._lock:
            self._timer = None
            self._flush()

    def _flush(self) -> None:
        progress, count = self._progress, self._line_count
        if progress is None and count == self._lines_sent:
            return
        if progress and progress.message:
            progress = replace(progress, message=log_lines.shown(progress.message).replace("\n", " "))
        unsent = list(self._lines)[self._lines_sent - count :] if count > self._lines_sent else []
        lines = log_lines.last_that_fit(
            log_lines.shown(f"{at:%Y-%m-%dT%H:%M:%SZ} {text}" if at else text)
            for at, text in reversed(unsent)
        )
        with suppress(OSError, EOFError):  # then it goes with the next
            self._send(progress, LogTail(lines, count))
            self._progress, self._lines_sent = None, count
        if (now := time.monotonic()) >= self._period_ends:
            self._period_ends, self._sends_in_period = now + _PERIOD, 0
        self._sends_in_period += 1
