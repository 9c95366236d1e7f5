"""A worker publishes the next step of a chain, and a job's links, as soon as it has ended the run before.

The main process leases them with that ending, a pool process publishes them, and the main process records it.
"""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable

from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded
from sqlalchemy import select

from celery_tempus.broker.publishing.custom_apply_async import has_custom_apply_async
from celery_tempus.broker.publishing.publisher import publish_sealed
from celery_tempus.context import Context
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.cluster import queues
from celery_tempus.engine.runs import next_runs
from celery_tempus.engine.runs.outbox import Batch, PublishResult
from celery_tempus.model.text import describe_error

logger = logging.getLogger("celery_tempus")

_TRUSTED_FOR = 1.0  # a belief about a queue that is out of date can only delay a run


class NextMessages:
    """The main process's part: which runs this worker may publish, and what is left to record."""

    def __init__(self, context: Context) -> None:
        self.tracking = queues.Tracking()
        self._context = context
        self._is_beats_app = False
        self._read_at = float("-inf")
        self._unrecorded: deque[tuple[Batch, PublishResult]] = deque()

    @property
    def has_unrecorded(self) -> bool:
        return bool(self._unrecorded)

    def refresh(self, tx: Tx) -> None:
        """Read what `can_publish` and `tracking` rest on, unless that was done a moment ago."""
        if time.monotonic() - self._read_at > _TRUSTED_FOR:
            self._is_beats_app = tx.scalar(select(tx.tables.state.c.app)) == self._context.name
            self.tracking, self._read_at = queues.tracking(tx), time.monotonic()

    def can_publish(self, name: str) -> bool:
        """Whether this worker would make the message that beat would: it has beat's app and routes."""
        app = self._context.app
        task = app.tasks.get(name)
        is_usual = task is not None and not (has_custom_apply_async(task) or app.conf.task_always_eager)
        return self._is_beats_app and is_usual

    def note(self, batch: Batch, result: PublishResult) -> None:
        self._unrecorded.append((batch, result))

    def queue_record(self, queue_write: Callable[..., object]) -> None:
        """Have what was noted so far recorded in one write."""
        if published := [self._unrecorded.popleft() for _ in range(len(self._unrecorded))]:
            queue_write(next_runs.record, published)


def publish(app: Celery, batch: Batch, store_id: str) -> PublishResult:
    """The pool process's part. Whatever it does not publish goes back to beat."""
    context, result = Context.of(app), PublishResult()
    try:
        with context.producers.borrowing(is_doubt_harmless=True) as producer:
            publish_sealed(app, context.store, store_id, batch, producer, result)
    except SoftTimeLimitExceeded:
        raise  # a message may be on its way, so the lease must lapse rather than be given back
    except Exception as error:
        logger.warning("Run %s is left for beat to send: %s", batch.runs[0].id, describe_error(error))
    return result
