"""The worker's own thread: it makes the pending writes, stops cancelled runs and ends forgotten ones."""

from __future__ import annotations

import logging
import threading
import time
from typing import Any

from celery.worker import state

from celery_tempus.context import Context
from celery_tempus.engine.cluster import workers
from celery_tempus.engine.runs import cancelling, recovery
from celery_tempus.errors import StoreError
from celery_tempus.monitoring.no_beat_monitor import NoBeatMonitor
from celery_tempus.outage_log import Outage
from celery_tempus.worker.delivery_registry import DeliveryRegistry
from celery_tempus.worker.heartbeat import Heartbeat

logger = logging.getLogger("celery_tempus")

_PASS_EVERY = 0.5
_COMPARE_EVERY = 5
_LAST_WRITES_TIMEOUT = 20


class Reporter:
    """Keeps the store in step with what this worker is doing, from its start to its last task."""

    def __init__(self, context: Context, consumer: Any) -> None:
        self._store = context.store
        self._no_beat_monitor = NoBeatMonitor(context)
        self._thread = threading.Thread(target=self._run, name="tempus-reporter", daemon=True)
        self._is_stopping = False
        self._revoked: set[str] = set()
        self._unknown_claims: set[str] = set()
        self._compared_at = time.monotonic()
        self._outage = Outage(
            "The database",
            "Until this worker reaches it, sealed messages wait or are sent again, and plain ones run "
            "untracked. If beat can reach it, check this worker's tempus_database_url.",
        )
        self.deliveries = DeliveryRegistry(context, consumer)
        self.heartbeat = Heartbeat(self.deliveries, consumer, self._outage)

    def start(self) -> None:
        """Called each time the consumer connects."""
        self.heartbeat.start()
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        """Begin to stop. The threads go on until the last task has ended, so a warm stop keeps its lease."""
        self._is_stopping = True
        self.heartbeat.note_stopping()
        self.deliveries.writes.added.set()

    def finish(self) -> None:
        """Report what the pool has left behind, and wait a while for the last writes."""
        deliveries = self.deliveries
        for delivery in list(deliveries.by_token.values()) if deliveries.is_prefork else ():
            delivery.abandon()
        self.stop()
        deadline = time.monotonic() + _LAST_WRITES_TIMEOUT
        if self._thread.is_alive():
            self._thread.join(0.5)
        while deliveries.has_writes_left and self._thread.is_alive() and time.monotonic() < deadline:
            self._thread.join(0.1)
        if deliveries.writes:
            logger.error(
                "Stopping with %d reports unwritten. Their runs will be sent again or end lost.",
                len(deliveries.writes),
            )

    def _run(self) -> None:
        deliveries, writes = self.deliveries, self.deliveries.writes
        while True:
            deliveries.next_messages.queue_record(writes.add)
            writes.added.clear()
            is_last_pass = self._is_stopping and not deliveries.by_token
            try:
                if self._outage.is_on:
                    self._no_beat_monitor.interrupt()
                writes.write_for(_PASS_EVERY)  # a cancel must not wait for a long list
                self._cancel_revoked_runs()
                self._stop_cancelled_runs()
                self._end_forgotten_runs()
                self._no_beat_monitor.check()
                deliveries.calls.outputs.write()
                deliveries.calls.histograms.write(at_once=is_last_pass)
            except Exception as error:
                self._outage.report(error, unexpected=not isinstance(error, StoreError))
            if is_last_pass and not deliveries.has_writes_left:
                deliveries.calls.writes.end()
                self.heartbeat.end()
                return
            if self._outage.is_on:
                time.sleep(_PASS_EVERY)
            else:
                writes.added.wait(0.05 if writes else _PASS_EVERY)

    def _cancel_revoked_runs(self) -> None:
        """Cancel revoked runs now. Celery waits for their messages, and they would hold their locks."""
        if len(state.revoked) != len(self._revoked):
            revoked = set(state.revoked.as_dict())
            self._store.write(cancelling.cancel_unstarted, revoked - self._revoked, "It was revoked.")
            self._revoked = revoked

    def _stop_cancelled_runs(self) -> None:
        if self.deliveries.by_token:
            for token in self._store.read(workers.asked_to_stop, self.deliveries.worker_id):
                if delivery := self.deliveries.by_token.get(token):
                    delivery.stop()

    def _end_forgotten_runs(self) -> None:
        """End the runs that the store has as running here and that are not, as after a failover.

        Beat leaves them alone, since this worker is alive.
        """
        deliveries = self.deliveries
        if time.monotonic() - self._compared_at < _COMPARE_EVERY or deliveries.writes:
            return
        self._compared_at = time.monotonic()
        known = {*deliveries.by_token, *deliveries.calls.writes.tokens_in_flight}
        unknown = set(self._store.read(workers.claims_of, deliveries.worker_id)) - known
        # Twice in a row, since a claim may have been won after `known` was read.
        if forgotten := unknown & self._unknown_claims:
            self._store.write(recovery.end_forgotten, deliveries.worker_id, forgotten)
        self._unknown_claims = unknown
