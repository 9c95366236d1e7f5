"""Renews the worker's lease and reports on its queues. No user code ever runs on this thread."""

from __future__ import annotations

import threading
import time
from collections import Counter
from typing import Any

from celery.concurrency.solo import TaskPool as SoloPool
from celery.worker import state

from celery_tempus.engine.cluster import queues, workers
from celery_tempus.engine.limits import declaring
from celery_tempus.errors import StoreError
from celery_tempus.model.text import as_name
from celery_tempus.outage_log import Outage
from celery_tempus.sources.task_limits import declare_task_limits
from celery_tempus.worker.delivery_registry import DeliveryRegistry
from celery_tempus.worker.heartbeat_process import HeartbeatProcess
from celery_tempus.worker.unsealing import envelope_of

_PASS_EVERY = 0.5
_NOTE_QUEUES_EVERY = declaring.REPEAT_EVERY.total_seconds()  # and the tasks' limits
_FIRST_CHECK_IN_TIMEOUT = 5


class Heartbeat:
    """Checks the worker in every few seconds, on a thread of its own."""

    def __init__(self, deliveries: DeliveryRegistry, consumer: Any, outage: Outage) -> None:
        self.process: HeartbeatProcess | None = None
        self.received: Counter[tuple[str, int | None]] = Counter()  # messages so far, by queue and priority
        self._deliveries = deliveries
        self._store = store = deliveries.store
        self._worker_id = deliveries.worker_id
        self._name = deliveries.worker_name
        self._outage = outage
        self._consumer = consumer
        self._lease = store.settings.worker_lease
        self._thread = threading.Thread(target=self._run, name="tempus-heartbeat", daemon=True)
        self._has_tried = threading.Event()
        self._wake = threading.Event()
        self._is_stopping = self._has_ended = False
        self._checked_in_at = self._queues_noted_at = float("-inf")
        self._queues: list[str] = []

    def start(self) -> None:
        """Check in at once, so that the worker's queues are tracked before it takes a message."""
        if self._thread.ident is None:
            self._thread.start()
            self._has_tried.wait(_FIRST_CHECK_IN_TIMEOUT)

    def note_stopping(self) -> None:
        self._is_stopping = True
        self._checked_in_at = float("-inf")
        self._wake.set()

    def end(self) -> None:
        self._has_ended = True
        self._wake.set()
        self._thread.join(_PASS_EVERY)

    def _run(self) -> None:
        while True:
            self._wake.clear()
            is_last_pass = self._has_ended
            try:
                self._check_in()
            except Exception as error:
                self._deliveries.is_cut_off = True
                self._outage.report(error, unexpected=not isinstance(error, StoreError))
            self._has_tried.set()
            if is_last_pass:
                return
            self._wake.wait(_PASS_EVERY)

    def _check_in(self) -> None:
        now = time.monotonic()
        consumed = self._consumed_queues()
        if consumed != self._queues or now - self._queues_noted_at > _NOTE_QUEUES_EVERY:
            declare_task_limits(self._consumer.app, self._store, is_first=self._queues_noted_at < 0)
            self._store.autocommit(queues.note_consumers, consumed)
            self._queues, self._queues_noted_at, self._checked_in_at = consumed, now, float("-inf")
        if now - self._checked_in_at >= min(self._lease.total_seconds() / 10, 2):
            is_stopping, report = self._is_stopping, self._report(consumed)
            self._store.autocommit(
                workers.check_in, self._worker_id, self._name, self._lease, report, is_stopping
            )
            self._deliveries.is_cut_off = False
            self._outage.end()
            if is_stopping == self._is_stopping:
                self._checked_in_at = now
            if self.process:
                self.process.reassure()

    def _report(self, consumed: list[str]) -> workers.Report:
        # Counted first, so that a message which the count includes is among the held ones or has run.
        received: Counter[str] = Counter()
        for (queue, priority), number in list(self.received.items()):
            received[workers.queue_key(queue, priority)] += number
        is_blocked = isinstance(self._consumer.pool, SoloPool) and bool(state.active_requests)
        return workers.Report(consumed, self._held_runs(), dict(received), is_blocked)

    def _consumed_queues(self) -> list[str]:
        # No signal tells of add_consumer and cancel_consumer, so the list is read anew each time.
        task_consumer = self._consumer.task_consumer
        if task_consumer is None:
            return self._queues
        return sorted(as_name(queue.name) for queue in list(task_consumer.queues) if not queue.auto_delete)

    def _held_runs(self) -> list[str]:
        buckets = [bucket for bucket in list(self._consumer.task_buckets.values()) if bucket]
        rate_limited = [request for bucket in buckets for request, _ in list(bucket.contents)]
        requests = [*list(state.requests.values()), *rate_limited]
        return [
            *(request.id for request in requests if envelope_of(request.message)),
            *self._deliveries.held.run_ids,
        ]
