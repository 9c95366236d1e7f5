"""The worker's own thread: it retries the writes that the worker owes, and stops cancelled runs."""

from __future__ import annotations

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from celery.concurrency.prefork import TaskPool as PreforkPool
from celery.worker import state

from celery_tempus.context import Context
from celery_tempus.engine.cluster import workers
from celery_tempus.engine.runs import cancelling
from celery_tempus.errors import StoreError, StoreUnavailable
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.text import as_name, describe_error
from celery_tempus.monitoring.no_beat_monitor import NoBeatMonitor
from celery_tempus.outage_log import Outage
from celery_tempus.worker import pool_socket
from celery_tempus.worker.heartbeat import Heartbeat
from celery_tempus.worker.holding import HeldMessages
from celery_tempus.worker.store_calls import Calls, StoreCalls

if TYPE_CHECKING:
    from celery_tempus.worker.delivery import Delivery

logger = logging.getLogger("celery_tempus")

_PASS_EVERY = 0.5
_LAST_WRITES_TIMEOUT = 20
_UNRECORDED = "The rest of its outcome could not be recorded."


class _PendingWrite(NamedTuple):
    write: Callable[..., Any]
    arguments: tuple[Any, ...]
    not_before: float


class Reporter:
    def __init__(self, context: Context, consumer: Any) -> None:
        self.store = context.store
        self.worker_id = uuid.uuid4().hex
        self.name = as_name(consumer.hostname)
        self._lookout = NoBeatMonitor(context)
        self._deliveries: dict[str, Delivery] = {}
        self._debts: deque[_PendingWrite] = deque()
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tempus-reporter", daemon=True)
        self._is_stopping = False
        self._revoked: set[str] = set()
        self._outage = Outage(
            "The database",
            "Until this worker reaches it, sealed messages wait or are sent again, and plain ones run "
            "untracked. If beat can reach it, check this worker's tempus_database_url.",
        )
        self.held = HeldMessages(consumer)
        self.presence = Heartbeat(self.store, self.worker_id, self.name, self._outage, self.held)
        self.calls = StoreCalls(self.store, self.owe, lambda: self.presence.is_cut_off)
        is_forked = isinstance(consumer.pool, PreforkPool)
        self.calls_for_pool: Calls = pool_socket.serve(self.calls) if is_forked else self.calls

    def start(self, consumer: Any) -> None:
        """Called each time the consumer connects."""
        self.presence.start(consumer)
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        """The threads go on until the last task has ended, so that a warm stop keeps its leases."""
        self._is_stopping = True
        self.presence.note_stopping()
        self._wake.set()

    def finish(self, *, pool_is_gone: bool) -> None:
        for delivery in list(self._deliveries.values()) if pool_is_gone else ():
            delivery.abandon()
        self.stop()
        deadline = time.monotonic() + _LAST_WRITES_TIMEOUT
        if self._thread.is_alive():
            self._thread.join(0.5)
        while self._has_writes_left() and self._thread.is_alive() and time.monotonic() < deadline:
            self._thread.join(0.1)
        if self._debts:
            logger.error(
                "Stopping with %d reports unwritten. Their runs will be sent again or end lost.",
                len(self._debts),
            )

    def remember(self, delivery: Delivery) -> None:
        self._deliveries[delivery.claimant.token] = delivery
        self.calls.open(delivery.claim)

    def forget(self, delivery: Delivery, *last_write: Any, wait: float = 0) -> bool:
        """Be done with a delivery, and `owe` the write that follows it, if any. True the first time."""
        if self._deliveries.pop(delivery.claimant.token, None) is None:
            return False
        self.held.forget(delivery)
        self.calls.close(delivery.claim, lambda: self.owe(*last_write, wait=wait) if last_write else None)
        return True

    def owe(self, write: Callable[..., Any], *arguments: Any, wait: float = 0) -> None:
        """Have `write` run in a transaction, now or when the database is back."""
        self._debts.append(_PendingWrite(write, arguments, time.monotonic() + wait))
        self._wake.set()

    def _has_writes_left(self) -> bool:
        return not self.calls.is_idle or bool(self._debts)

    def _run(self) -> None:
        while True:
            self._wake.clear()
            is_last_pass = self._is_stopping and not self._deliveries
            try:
                if self._outage.is_on:
                    self._lookout.interrupt()
                self._pay_debts()
                self._cancel_revoked_runs()
                self._stop_cancelled_runs()
                self._lookout.check()
            except Exception as error:
                self._outage.report(error, unexpected=not isinstance(error, StoreError))
            if is_last_pass and not self._has_writes_left():
                self.presence.end()
                return
            if self._outage.is_on:
                time.sleep(_PASS_EVERY)
            else:
                self._wake.wait(0.05 if self._debts else _PASS_EVERY)

    def _pay_debts(self) -> None:
        deadline = time.monotonic() + _PASS_EVERY  # a cancel must not wait for a long list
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

    def _owe_bare_ending(self, debt: _PendingWrite, error: Exception) -> None:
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
