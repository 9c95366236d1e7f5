"""Gets the runs that are to be published next: those that wait in the outbox, and newly planned ones."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, field

from celery_tempus.context import Context
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.jobs import planning
from celery_tempus.engine.runs import outbox
from celery_tempus.scheduler.scheduling_uptime import SchedulingUptime
from celery_tempus.sources.declarations import Declarations

logger = logging.getLogger("celery_tempus")

_WAIT_AFTER_OUTAGE = 2.5


@dataclass(slots=True)
class FetchedBatches:
    """The runs that one fetch has leased for publishing, and what its planning did."""

    batches: list[outbox.Batch] = field(default_factory=list)
    planned: planning.Planned = field(default_factory=planning.Planned)

    @property
    def has_waiters(self) -> bool:
        return any(batch.has_waiters for batch in self.batches)

    @property
    def has_more(self) -> bool:
        return self.planned.has_more or any(len(batch.runs) >= outbox.BATCH for batch in self.batches)

    @property
    def is_empty(self) -> bool:
        return not (self.planned.jobs or self.has_waiters or any(batch.runs for batch in self.batches))


class BatchFetcher:
    """Creates the runs of due jobs, and takes the runs that are ready under a publish lease."""

    def __init__(self, context: Context, declarations: Declarations, uptime: SchedulingUptime) -> None:
        self.due_checks = declarations.in_code.due_checks
        self.unrecorded: set[str] = set()  # the publish leases whose result is not recorded yet
        self._store = context.store
        self._uptime = uptime
        self._spare_lapsed_until = float("-inf")

    def note_outage(self) -> None:
        """Leave lapsed publish leases alone for a moment: their holders could not reach the database."""
        self._spare_lapsed_until = time.monotonic() + _WAIT_AFTER_OUTAGE

    def fetch(self, plan: bool, take: bool) -> FetchedBatches:
        """With `plan`, create the runs of due jobs. With `take`, also take runs that already wait."""
        fetched = FetchedBatches()
        if plan:
            fetched.planned = self._store.write(self._plan)
            for name, problem in fetched.planned.set_aside.items():
                logger.error("Job %r does not fire. %s", name, problem)
        if fetched.planned.taken:
            fetched.batches.append(fetched.planned.taken)
        if take or fetched.planned.has_left_runs:
            fetched.batches.append(self._store.write(self._take))
        return fetched

    def _plan(self, tx: Tx) -> planning.Planned:
        return planning.plan(tx, self._uptime.downtime_cutoff(tx.now), self.due_checks, take=True)

    def _take(self, tx: Tx) -> outbox.Batch:
        spare_lapsed = time.monotonic() < self._spare_lapsed_until
        return outbox.take(
            tx, self._uptime.downtime_cutoff(tx.now), self.due_checks, spare_lapsed, set(self.unrecorded)
        )
