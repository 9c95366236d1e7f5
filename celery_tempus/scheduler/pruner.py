"""Walks through the history, deleting what is no longer kept."""

from __future__ import annotations

import time
from datetime import datetime, timedelta

from celery_tempus.db import commit_markers
from celery_tempus.db.store import Store
from celery_tempus.engine.limits import upkeep
from celery_tempus.engine.runs import pruning

_TIME_BUDGET = 0.25
# A run that was passed over may have been handled since, or pushed out of its job's last twenty.
_START_OVER_EVERY = timedelta(hours=1)


class Pruner:
    """Deletes old history in small batches, remembering how far it has got."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._keep = store.settings.keep_runs
        self._after = 0
        self._started_at: datetime | None = None

    def prune(self) -> bool:
        """Delete old runs for a fraction of a second. Returns whether there are more to look at."""
        if self._store.autocommit(upkeep.sweep):
            return True
        deadline = time.monotonic() + _TIME_BUDGET
        while self._store.read(pruning.has_replaced) and self._store.write(pruning.prune_replaced):
            if time.monotonic() > deadline:
                return True
        while True:
            pruned = self._store.write(pruning.prune_runs, self._keep, self._after)
            self._after = self._after if pruned.reached is None else pruned.reached
            if pruned.is_caught_up:
                return self._start_over_if_due()
            if not pruned.deleted or time.monotonic() > deadline:
                return True

    def _start_over_if_due(self) -> bool:
        """Now and then, prune the small tables and go back to the oldest run. True if more is left."""
        now = self._store.clock.now()
        if self._started_at and abs(now - self._started_at) < min(_START_OVER_EVERY, self._keep):
            return False
        if self._store.autocommit(pruning.prune_actions, self._keep) == pruning.BATCH:
            return True
        self._store.autocommit(pruning.prune_workers_and_queues)
        self._store.write(upkeep.prune)
        self._store.autocommit(commit_markers.forget_old)
        self._after, self._started_at = 0, now
        return False
