"""Notices that the database's clock has been set back, and lets the jobs go on."""

from __future__ import annotations

import logging
from datetime import datetime

from celery_tempus.db.store import Store
from celery_tempus.db.transaction import chunks
from celery_tempus.engine.jobs import clock_jumps

logger = logging.getLogger("celery_tempus")

_PER_TRANSACTION = 100


class ClockMonitor:
    """Watches the database's clock, and repairs the store when it has gone back."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._latest: datetime | None = None

    def check(self) -> None:
        """If the clock went back, move back the times of jobs, runs and leases that now lie ahead.

        The first call always looks, since the clock may have been set back while no beat ran.
        """
        now, latest = self._store.clock.now(), self._latest
        if latest and now >= latest - clock_jumps.SLACK:
            self._latest = max(latest, now)
            return
        store = self._store
        names = store.read(clock_jumps.jobs_ahead, latest is not None)
        for some in chunks(names, _PER_TRANSACTION):
            store.write(clock_jumps.rewind_jobs, some)
        for numbers in chunks(store.read(clock_jumps.runs_ahead), _PER_TRANSACTION):
            store.write(clock_jumps.rewind_runs, numbers)
        store.write(clock_jumps.rewind_workflows)
        store.autocommit(clock_jumps.rewind_leases, store.settings.worker_lease)
        if latest or names:
            logger.warning(
                "The database's clock has been set back. %d jobs go on from now; no instant runs again.",
                len(names),
            )
        self._latest = now
