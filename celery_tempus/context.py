"""One app's settings and store, opened when they are first needed."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from celery import Celery

from celery_tempus.broker.producer_pool import Producers
from celery_tempus.broker.pubsub import announce
from celery_tempus.broker.redis_link import RedisLink
from celery_tempus.broker.result_backend import tell_backend_soon
from celery_tempus.db import store_info
from celery_tempus.db.store import Store
from celery_tempus.engine.events import send_signals
from celery_tempus.errors import StoreError
from celery_tempus.model.text import as_name
from celery_tempus.settings import Settings, app_zone, read_settings

logger = logging.getLogger("celery_tempus")

_WHAT_TO_DO = "Set tempus_database_url to the store that beat uses, or start beat in this folder."
_creating = threading.RLock()


class Context:
    """What Tempus keeps for one Celery app in one process. `Context.of(app)` returns it."""

    def __init__(self, app: Celery) -> None:
        self.app = app
        self._store: Store | None = None
        self._link: RedisLink | None = None
        self._producers: Producers | None = None
        self._has_seen_beat = False
        self._has_warned = False

    @classmethod
    def of(cls, app: Celery) -> Context:
        with _creating:
            context: Context = vars(app).setdefault("_tempus_context", cls(app))
            return context

    @property
    def store(self) -> Store:
        if self._store is None:
            settings = read_settings(self.app)
            with _creating:
                self._store = self._store or self._open(settings)
        return self._store

    def _open(self, settings: Settings) -> Store:
        store = Store(settings)
        self._link = RedisLink(self.app, settings)
        store.listeners += [
            partial(announce, self._link, store),
            partial(tell_backend_soon, self.app, store),
            partial(send_signals, store),
        ]
        return store

    @contextmanager
    def using(self, store: Store) -> Iterator[None]:
        """Put another store in place of the app's own for a while."""
        before = self._store, self._link, self._producers, self._has_seen_beat
        self._store, self._link, self._producers, self._has_seen_beat = store, None, None, False
        try:
            yield
        finally:
            self._store, self._link, self._producers, self._has_seen_beat = before

    @property
    def producers(self) -> Producers:
        with _creating:
            self._producers = self._producers or Producers(self.app)
            return self._producers

    @property
    def settings(self) -> Settings:
        return self.store.settings

    @property
    def name(self) -> str:
        return as_name(self.app.main or "__main__")

    @property
    def zone(self) -> str:
        return app_zone(self.app)

    def store_for_new_runs(self) -> Store:
        """Return the store, or raise if it is a default file that no beat has used: no run would start."""
        if not self._has_had_a_beat():
            raise StoreError(
                f"No beat has ever used {self.store}, so this run would never start. {_WHAT_TO_DO}"
            )
        return self.store

    def store_for_new_jobs(self) -> Store:
        """Return the store, with a warning if no beat has used it. Jobs may be saved before beat starts."""
        if not self._has_warned and not self._has_had_a_beat():
            logger.warning("Saving to %s, which no beat has used yet. %s", self.store, _WHAT_TO_DO)
            self._has_warned = True
        return self.store

    def _has_had_a_beat(self) -> bool:
        store = self.store
        if not self._has_seen_beat:
            self._has_seen_beat = (
                not store.is_default_file or store.read(store_info.read).beat_seen_at is not None
            )
        return self._has_seen_beat

    def close(self) -> None:
        if self._store:
            self._store.close()
        if self._link:
            self._link.drop()
        if self._producers:
            self._producers.close()
