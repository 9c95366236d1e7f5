"""The worker's own thread: it checks in with the store, and retries the writes that the worker owes."""

from __future__ import annotations

import logging
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from celery.concurrency.solo import TaskPool as SoloPool
from celery.worker import state

from celery_tempus.client.context import Context
from celery_tempus.errors import StoreError, StoreUnavailable
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.text import as_name, describe_error
from celery_tempus.model.ticket import HEADER
from celery_tempus.store import cancelling, queues, workers
from celery_tempus.sync.outage import Outage
from celery_tempus.worker.keeper import Keeper
from celery_tempus.worker.lookout import Lookout

if TYPE_CHECKING:
    from celery_tempus.worker.delivery import Delivery

logger = logging.getLogger("celery_tempus")

_PASS_EVERY = 0.5
_NOTE_QUEUES_EVERY = 600
_LAST_WRITES_TIMEOUT = 20
_UNRECORDED = "The rest of its outcome could not be recorded."


class _Debt(NamedTuple):
    write: Callable[..., Any]
    arguments: tuple[Any, ...]
    not_before: float


class Reporter:
    def __init__(self, context: Context, hostname: str) -> None:
        self.store = context.store
        self.worker_id = uuid.uuid4().hex
        self.name = as_name(hostname)
        self.consumer: Any = None
        self.keeper: Keeper | None = None
        self.received: Counter[tuple[str, int | None]] = Counter()  # by routing key and priority
        self._lookout = Lookout(context)
        self._lease = context.settings.worker_lease
        self._deliveries: dict[str, Delivery] = {}
        self._debts: deque[_Debt] = deque()
        self._wake = threading.Event()
        self._has_checked_in = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tempus-reporter", daemon=True)
        self._is_stopping = False
        self._revoked: set[str] = set()
        self._checked_in_at = float("-inf")
        self._queues: list[str] = []
        self._queues_noted_at = float("-inf")
        self._outage = Outage(
            "The database", "No tracked run starts here until it is back, and none is lost."
        )

    def start(self, consumer: Any) -> None:
        """Called each time the consumer connects. Its queues are tracked before it takes a message."""
        self.consumer = consumer
        if self._thread.ident is None:
            self._thread.start()
            self._has_checked_in.wait(5)

    def stop(self) -> None:
        """The thread goes on until the last task has ended, so that a warm stop keeps its leases."""
        self._is_stopping = True
        self._checked_in_at = float("-inf")
        self._wake.set()

    def finish(self, *, pool_is_gone: bool) -> None:
        for delivery in list(self._deliveries.values()) if pool_is_gone else ():
            delivery.abandon()
        self.stop()
        deadline = time.monotonic() + _LAST_WRITES_TIMEOUT
        if self._thread.is_alive():
            self._thread.join(0.5)
        while self._debts and self._thread.is_alive() and time.monotonic() < deadline:
            self._thread.join(0.1)
        if self._debts:
            logger.error(
                "Stopping with %d reports unwritten. Their runs will be sent again or end lost.",
                len(self._debts),
            )

    def remember(self, delivery: Delivery) -> None:
        self._deliveries[delivery.claimant.token] = delivery

    def forget(self, delivery: Delivery) -> bool:
        """True the first time, since the pool reports some endings twice."""
        return self._deliveries.pop(delivery.claimant.token, None) is not None

    def owe(self, write: Callable[..., Any], *arguments: Any, wait: float = 0) -> None:
        """Have `write` run in a transaction, now or when the database is back."""
        self._debts.append(_Debt(write, arguments, time.monotonic() + wait))
        self._wake.set()

    def _run(self) -> None:
        while True:
            self._wake.clear()
            is_last_pass = self._is_stopping and not self._deliveries
            try:
                self._check_in()
                self._pay_debts()
                self._cancel_revoked_runs()
                self._stop_cancelled_runs()
                self._lookout.look()
                self._outage.end()
            except Exception as error:
                self._lookout.interrupt()
                self._outage.report(error, unexpected=not isinstance(error, StoreError))
            self._has_checked_in.set()
            if is_last_pass and not self._debts:
                return
            if self._outage.is_on:
                time.sleep(_PASS_EVERY)
            else:
                self._wake.wait(0.05 if self._debts else _PASS_EVERY)

    def _check_in(self) -> None:
        now = time.monotonic()
        consumed = self._consumed_queues()
        if consumed != self._queues or now - self._queues_noted_at > _NOTE_QUEUES_EVERY:
            self.store.step(queues.note_consumers, consumed)
            self._queues, self._queues_noted_at, self._checked_in_at = consumed, now, float("-inf")
        if now - self._checked_in_at >= min(self._lease.total_seconds() / 10, 2):
            report = self._report(consumed)
            self.store.step(
                workers.check_in, self.worker_id, self.name, self._lease, report, self._is_stopping
            )
            self._checked_in_at = now
            if self.keeper:
                self.keeper.reassure()

    def _report(self, consumed: list[str]) -> workers.Report:
        # Counted first, so that a message which the count includes is among the held ones or has run.
        received: Counter[str] = Counter()
        for (queue, priority), number in list(self.received.items()):
            received[workers.lane(queue, priority)] += number
        is_blocked = isinstance(self.consumer.pool, SoloPool) and bool(state.active_requests)
        return workers.Report(consumed, self._held_runs(), dict(received), is_blocked)

    def _consumed_queues(self) -> list[str]:
        # No signal tells of add_consumer and cancel_consumer, so the list is read anew each time.
        task_consumer = self.consumer.task_consumer
        if task_consumer is None:
            return self._queues
        return sorted(as_name(queue.name) for queue in list(task_consumer.queues) if not queue.auto_delete)

    def _held_runs(self) -> list[str]:
        buckets = [bucket for bucket in list(self.consumer.task_buckets.values()) if bucket]
        rate_limited = [request for bucket in buckets for request, _ in list(bucket.contents)]
        requests = [*list(state.requests.values()), *rate_limited]
        return [request.id for request in requests if HEADER in (request.message.headers or ())]

    def _pay_debts(self) -> None:
        deadline = time.monotonic() + _PASS_EVERY  # checking in must not wait for a long list
        while self._debts and self._debts[0].not_before <= time.monotonic() < deadline:
            debt = self._debts[0]
            try:
                self.store.write(debt.write, *debt.arguments)
            except StoreUnavailable:
                raise
            except Exception as error:
                logger.exception("A report cannot be written: %s", describe_error(error))
                self._owe_bare_ending(debt, error)
            self._debts.popleft()

    def _owe_bare_ending(self, debt: _Debt, error: Exception) -> None:
        """Without any ending the run would hold its lock for as long as this worker lives."""
        *about_run, outcome = debt.arguments
        if isinstance(outcome, Outcome) and outcome.reason != _UNRECORDED:
            bare = Outcome(outcome.state, error=describe_error(error), reason=_UNRECORDED, final=True)
            self.owe(debt.write, *about_run, bare)

    def _cancel_revoked_runs(self) -> None:
        """Celery acts on a revoke only when the message comes up. Until then the run would hold its lock."""
        if len(state.revoked) != len(self._revoked):
            revoked = set(state.revoked.as_dict())
            self.store.write(cancelling.cancel_unstarted, revoked - self._revoked, "It was revoked.")
            self._revoked = revoked

    def _stop_cancelled_runs(self) -> None:
        if self._deliveries:
            for token in self.store.read(workers.asked_to_stop, self.worker_id):
                if delivery := self._deliveries.get(token):
                    delivery.stop()
