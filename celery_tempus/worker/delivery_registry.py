"""The runs' messages that a worker has offered to its pool, and what each needs from the main process."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable
from typing import Any, Protocol

from celery.concurrency.prefork import TaskPool as PreforkPool

from celery_tempus.context import Context
from celery_tempus.engine.runs.claims import ClaimRequest
from celery_tempus.model.run_header import RunHeader
from celery_tempus.model.text import as_name
from celery_tempus.worker import pool_socket
from celery_tempus.worker.answers import Calls, Claim
from celery_tempus.worker.held_messages import Held, HeldMessages
from celery_tempus.worker.next_messages import NextMessages
from celery_tempus.worker.pending_writes import PendingWrites
from celery_tempus.worker.store_calls import StoreCalls

_ACKNOWLEDGED_AT_ONCE = 4


class Offered(Held, Protocol):
    """A message that is in the pool, or held outside it."""

    claim: Claim

    def stop(self) -> None:
        """Stop its task, whose run has been cancelled."""

    def leave_to_the_broker(self) -> None:
        """Forget it unacknowledged, unless its task has started."""

    def abandon(self) -> None:
        """Report it as lost, since the pool has shut down."""


class DeliveryRegistry:
    """One worker's deliveries, by the token of their claim."""

    def __init__(self, context: Context, consumer: Any) -> None:
        self.store = store = context.store
        self.worker_id = uuid.uuid4().hex
        self.worker_name = as_name(consumer.hostname)
        self.is_cut_off = False  # from the store: the latest heartbeat failed
        self.is_prefork = isinstance(consumer.pool, PreforkPool)
        self.by_token: dict[str, Offered] = {}
        # Under gevent, the claims of one batch would each open a connection to the broker.
        self.acknowledging = threading.Semaphore(_ACKNOWLEDGED_AT_ONCE)
        self.writes = PendingWrites(store)
        self.held = HeldMessages(consumer)
        self.next_messages = NextMessages(context)
        self.calls = StoreCalls(store, self.writes.add, lambda: self.is_cut_off, None, self.next_messages)
        self.calls_for_pool: Calls = (
            pool_socket.serve(self.calls, bool(consumer.hub)) if self.is_prefork else self.calls
        )

    @property
    def has_writes_left(self) -> bool:
        return not self.calls.writes.is_idle or bool(self.writes) or self.next_messages.has_unrecorded

    def new_claim_request(self, run_header: RunHeader, **about_task: Any) -> ClaimRequest:
        return ClaimRequest(run_header, uuid.uuid4().hex, self.worker_id, self.worker_name, **about_task)

    def add(self, delivery: Offered) -> None:
        self.by_token[delivery.claim.claim_request.token] = delivery
        self.calls.open(delivery.claim)

    def remove(
        self,
        delivery: Offered,
        last_write: Callable[..., Any] | None = None,
        *arguments: Any,
        wait: float = 0,
    ) -> bool:
        """Be done with a delivery, and queue the write that follows it. True the first time."""
        claim = delivery.claim
        if self.by_token.pop(claim.claim_request.token, None) is None:
            return False
        self.held.forget(delivery)

        def queue_last_write() -> None:
            if last_write:
                self.writes.add(last_write, claim.claim_request, *arguments, wait=wait)

        self.calls.close(claim, queue_last_write)
        return True

    def leave_to_the_broker(self) -> None:
        """Forget the messages that have not started, since the consumer's connection is closing."""
        self.held.cancel_timer()
        for delivery in list(self.by_token.values()):
            # Only the prefork pool throws away what it has queued.
            if self.is_prefork or delivery.held_since:
                delivery.leave_to_the_broker()
