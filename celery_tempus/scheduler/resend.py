"""Sends a sealed message again when it seems to be gone.

That is always safe. Queues' depths and workers' reports decide only when, so that no backlog is multiplied.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from kombu import Connection

from celery_tempus.broker.connection import Broker
from celery_tempus.broker.queue_inspection import look_at, survey_consumers
from celery_tempus.context import Context
from celery_tempus.db.transaction import Row
from celery_tempus.engine.cluster import queues, workers
from celery_tempus.engine.cluster.workers import Worker
from celery_tempus.engine.runs import outbox, resending
from celery_tempus.errors import BrokerUnavailable, StoreError
from celery_tempus.scheduler.queue_progress import QueueProgress

logger = logging.getLogger("celery_tempus")

_PASS_EVERY = 2.0
_SURVEY_EVERY = 5.0
_ANSWERS_PER_SECOND = 20  # a large fleet is asked less often
_WATCH_AFTER = timedelta(seconds=3)
_ON_ITS_WAY = timedelta(seconds=0.5)  # from the broker into a worker's report
_FROZEN_AFTER = 5.0


class Resender:
    """Watches the queues in which runs wait, on the leader."""

    def __init__(self, context: Context) -> None:
        self._app = context.app
        self._store = context.store
        self._broker = Broker(context.app)
        self._progress: dict[str, QueueProgress] = {}
        self._next_survey = self._store_failed_at = float("-inf")

    def step(self, is_idle: bool = False) -> float:
        """Look at the queues once. Returns the seconds until the next look."""
        started = time.monotonic()
        try:
            waiting = self._store.read(lambda tx: resending.backlogs(tx, tx.now - _WATCH_AFTER))
        except StoreError:
            self._store_failed_at = time.monotonic()
            raise
        took = time.monotonic() - started
        if took > _FROZEN_AFTER:
            self._store_failed_at = time.monotonic()
        keys = [workers.queue_key(row.queue, row.priority) for row in waiting]
        self._progress = {key: self._progress.get(key) or QueueProgress() for key in keys}
        with suppress(BrokerUnavailable):  # the scheduling loop reports an outage
            if waiting:
                with self._broker.inspecting() as connection:
                    self._resend_vanished(connection, waiting)
            if started >= self._next_survey:
                self._look_for_other_workers()
        if is_idle and not waiting:
            return _SURVEY_EVERY
        # A huge backlog is counted less often.
        return max(_PASS_EVERY, 20 * took) if waiting and took < _FROZEN_AFTER else _PASS_EVERY

    def close(self) -> None:
        self._broker.close()

    def _look_for_other_workers(self) -> None:
        """Where one is seen, runs go out plain at once, not only after their messages have vanished."""
        self._next_survey = time.monotonic() + _SURVEY_EVERY
        tracking = self._store.read(queues.tracking)
        if not (tracking.known or self._progress):
            return
        with self._broker.inspecting() as connection:
            survey = survey_consumers(self._app, connection, self._store.id)
        self._next_survey = time.monotonic() + max(_SURVEY_EVERY, len(survey.answered) / _ANSWERS_PER_SECOND)
        self._store.autocommit(queues.note_consumers, survey.foreign, foreign=True)
        for queue in sorted((survey.foreign - tracking.foreign) & tracking.known):
            logger.warning(
                "A worker without Tempus, or on another store, consumes %r. Runs there go out as plain "
                "messages, for which locks and retries do not hold.",
                queue,
            )

    def _resend_vanished(self, connection: Connection, waiting: Sequence[Row]) -> None:
        """Send again the runs that no worker holds and that their queue has had time to deliver."""
        live = [worker for worker in self._store.read(workers.live) if not worker.is_stopping]
        depths = {queue: look_at(connection, queue).depth for queue in {row.queue for row in waiting}}
        for row in waiting:
            consumers = [worker for worker in live if row.queue in worker.report.queues]
            depth = depths[row.queue]
            drained_to = self._drained_to(row, depth, consumers)
            if drained_to is None or row.oldest > self._store.clock.now() - resending.FIRST_RESEND:
                continue
            before = drained_to - outbox.PUBLISH_LEASE  # a batch is stamped before it is published
            held = {run_id for worker in consumers for run_id in worker.report.held}
            if row.oldest < before and self._store.read(resending.any_unheld, row, before, held):
                self._resend(row, before, held, depth, consumers)

    def _drained_to(self, row: Row, depth: int | None, consumers: Sequence[Worker]) -> datetime | None:
        """Nothing that was sent before this is still in the queue, as far as can be told."""
        key, now = workers.queue_key(row.queue, row.priority), self._store.clock.now()
        if depth is None:
            return now
        progress = self._progress[key]
        reporting = [worker for worker in consumers if not worker.is_kept] or consumers
        counts = {worker.id: worker.report.received.get(key, 0) for worker in consumers}
        progress.hear(counts, as_of=min((worker.seen_at for worker in reporting), default=now) - _ON_ITS_WAY)
        progress.look(now, depth, has_our_workers=bool(consumers))
        return progress.drained_to

    def _resend(
        self, row: Row, before: datetime, held: set[str], depth: int | None, consumers: Sequence[Worker]
    ) -> None:
        is_blocked = any(worker.report.is_blocked or worker.is_kept for worker in consumers)
        # No worker could report what it holds while the database was away.
        calm_for = timedelta(seconds=min(time.monotonic() - self._store_failed_at, 3600))
        could_report = not is_blocked and calm_for >= self._store.settings.worker_lease
        is_sure = could_report and (depth is not None or not consumers)
        while any(resent := self._store.write(resending.resend, row, before, held, is_sure, is_blocked)):
            if resent.sealed:
                logger.warning(
                    "Sending runs again whose messages have vanished from %r: %d.", row.queue, resent.sealed
                )
            if resent.plain:
                logger.warning(
                    "Sending runs as plain messages, since sealed ones keep vanishing unclaimed from %r: %d.",
                    *(row.queue, resent.plain),
                )
