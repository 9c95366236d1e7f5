"""Works out up to when a queue has delivered its messages, without looking inside it."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from datetime import datetime

_MOST_MARKS = 500


class QueueProgress:
    """What was in a queue of some depth has left it once workers have received that many more messages."""

    def __init__(self) -> None:
        self.drained_to: datetime | None = None  # nothing that was sent before this is still in the queue
        self._depth = 0
        self._received = 0
        self._counts: Mapping[str, int] = {}
        self._look: tuple[datetime, int] | None = None
        self._marks: deque[tuple[datetime, int]] = deque()

    def look(self, at: datetime, depth: int, has_our_workers: bool = True) -> None:
        """Take in the queue's depth. Where no worker reports, only its falls show that messages leave."""
        if not has_our_workers:
            self._received += max(self._depth - depth, 0)
        self._depth = depth
        self._look = self._look or (at, depth)

    def hear(self, counts: Mapping[str, int], as_of: datetime) -> None:
        """Take in how many messages each worker has received. No report is older than `as_of`."""
        self._received += sum(count - self._counts.get(worker, count) for worker, count in counts.items())
        self._counts = counts
        if self._look and self._look[0] < as_of:
            (at, depth), self._look = self._look, None
            goal = self._received + depth
            while self._marks and (self._marks[-1][1] >= goal or len(self._marks) >= _MOST_MARKS):
                self._marks.pop()
            self._marks.append((at, goal))
        while self._marks and self._marks[0][1] <= self._received:
            self.drained_to, _ = self._marks.popleft()
