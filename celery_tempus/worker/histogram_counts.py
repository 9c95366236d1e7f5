"""Counts durations and lateness in a worker's memory, so that the histograms cost a run no write."""

from __future__ import annotations

import threading
import time
from datetime import timedelta

from celery_tempus.db.store import Store
from celery_tempus.engine.cluster import histograms
from celery_tempus.errors import StoreInDoubt, StoreUnavailable
from celery_tempus.model.histograms import Bucket, Name, bucket_of

_WRITE_EVERY = 5


class HistogramCounts:
    """What one worker has yet to add to the stored histograms."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._counts: dict[Bucket, tuple[int, float]] = {}
        self._lock = threading.Lock()
        self._written_at = float("-inf")

    def count(self, name: Name, task: str, duration: timedelta) -> None:
        seconds = max(duration.total_seconds(), 0)
        self._add(bucket_of(name, task, seconds), 1, seconds)

    def write(self, at_once: bool = False) -> None:
        """Store the counts, unless that was done a moment ago. Raises StoreError."""
        if not self._counts or (not at_once and time.monotonic() - self._written_at < _WRITE_EVERY):
            return
        self._written_at = time.monotonic()
        with self._lock:
            counts, self._counts = self._counts, {}
        try:
            self._store.write(histograms.add, counts)
        except StoreUnavailable as error:
            if not isinstance(error, StoreInDoubt):  # or they might count twice
                for bucket, amounts in counts.items():
                    self._add(bucket, *amounts)
            raise

    def _add(self, bucket: Bucket, attempts: int, seconds: float) -> None:
        with self._lock:
            before = self._counts.get(bucket, (0, 0.0))
            self._counts[bucket] = before[0] + attempts, before[1] + seconds
