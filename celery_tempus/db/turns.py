"""Lets a process's threads share few connections, without one that is stuck holding up the others."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST = 0.25


class Turns:
    """Admits `number` threads at once, first come first served. A turn that lasts too long stops counting."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._began: dict[object, float] = {}
        self._waiting: deque[object] = deque()
        self._changed = threading.Condition(threading.Lock())

    @contextmanager
    def turn(self) -> Iterator[None]:
        me = object()
        try:
            with self._changed:
                if self._waiting or len(self._began) >= self.number:
                    self._wait(me)
                self._began[me] = time.monotonic()
            yield
        finally:
            with self._changed:
                self._began.pop(me, None)
                if self._waiting:
                    self._changed.notify_all()

    def _wait(self, me: object) -> None:
        self._waiting.append(me)
        try:
            while True:
                now = time.monotonic()
                left = [began + _LONGEST - now for began in self._began.values() if began + _LONGEST > now]
                if self._waiting[0] is me and len(left) < self.number:
                    return
                self._changed.wait(min(left, default=_LONGEST))
        finally:
            self._waiting.remove(me)
            self._changed.notify_all()
