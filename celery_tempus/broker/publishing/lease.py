"""Keeps a batch's lease while a slow broker holds up its publisher, so that nobody publishes it again."""

from __future__ import annotations

import threading
from contextlib import suppress
from datetime import timedelta

from celery_tempus.db.store import Store
from celery_tempus.engine.runs import outbox
from celery_tempus.errors import StoreError

_RENEW_EVERY = outbox.PUBLISH_LEASE.total_seconds() / 3
_MARGIN = timedelta(seconds=0.3)


class PublishLease:
    """Renews a batch's lease on a thread of its own, for the length of a `with` block."""

    def __init__(self, store: Store, batch: outbox.Batch) -> None:
        self._store = store
        self._batch = batch
        self._until = batch.taken_at + outbox.PUBLISH_LEASE
        self._is_over = threading.Event()

    @property
    def holds(self) -> bool:
        """Whether this process still has the batch. After a freeze, another replica may have it."""
        return self._store.clock.now() < self._until - _MARGIN

    def __enter__(self) -> PublishLease:
        threading.Thread(target=self._renew, name="tempus-lease", daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._is_over.set()

    def _renew(self) -> None:
        age = (
            self._store.clock.now() - self._batch.taken_at
        ).total_seconds()  # it may have been fetched ahead
        pause = max(_RENEW_EVERY - max(age, 0), 0)
        while not self._is_over.wait(pause):
            pause = _RENEW_EVERY
            with suppress(StoreError):
                self._until = self._store.autocommit(outbox.renew, self._batch) or self._until
