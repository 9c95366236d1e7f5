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
from celery_tempus.db.django import project
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import LAST_STEPS
from celery_tempus.engine.events import send_signals
from celery_tempus.engine.workflows import progress
from celery_tempus.errors import StoreError
from celery_tempus.model.text import as_name
from celery_tempus.settings import Settings, app_zone, read_settings

logger = logging.getLogger("celery_tempus")

_WHAT_TO_DO = "Set tempus_database_url to the store that beat uses, or start beat in this folder."
_creating = threading.RLock()

LAST_STEPS.append(progress.advance_touched)


class Context:
    """What Tempus keeps for one Celery app in one process. `Context.of(app)` returns it."""

    def __init__(self, app: Celery) -> None:
        self.app = app
        self._store: Store | None = None
        self._stand_in: Store | None = None  # while Django's tests run
        self._is_replaced = False
        self._link: RedisLink | None = None
        self._producers: Producers | None = None
        self._has_seen_beat = False
        self._has_warned = False

    @classmethod
    def of(cls, app: Celery) -> Context:
        context: Context = vars(app).get("_tempus_context") or vars(app).setdefault(
            "_tempus_context", cls(app)
        )
        return context

    @property
    def store(self) -> Store:
        if self._uses_stand_in:
            return self._stand_in or self._open_stand_in(read_settings(self.app))
        if self._store is None:
            settings = read_settings(self.app)
            # Outside the lock, since reading Django's settings may import the project.
            store = self._in_django(settings) if project.has_our_app() else Store(settings)
            with _creating:
                self._store = self._store or self._with_listeners(store)
        return self._store

    @property
    def _uses_stand_in(self) -> bool:
        return not self._is_replaced and project.is_under_test()

    @property
    def may_publish(self) -> bool:
        """Whether a caller may publish its runs. Django's tests may only to a broker in their own process."""
        if not self._uses_stand_in:
            return True
        with self.app.connection_for_write() as connection:
            return bool(connection.transport.driver_type == "memory")

    def _open_stand_in(self, settings: Settings) -> Store:
        from celery_tempus.db.django import testing

        with _creating:
            if self._stand_in is None:
                self._stand_in = testing.open_store(settings)
                self._stand_in.listeners.append(partial(send_signals, self._stand_in))
            return self._stand_in

    def _in_django(self, settings: Settings) -> Store:
        from celery_tempus.db.django.databases import with_djangos_database
        from celery_tempus.db.django.transactions import DjangoTransaction

        store = Store(with_djangos_database(settings))
        store.outer = DjangoTransaction(store, not (settings.database_url or store.connections.file))
        return store

    def _with_listeners(self, store: Store) -> Store:
        settings = store.settings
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
        was_replaced, self._is_replaced = self._is_replaced, True
        try:
            yield
        finally:
            self._is_replaced = was_replaced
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
        if store.is_default_file and not self._has_seen_beat:
            self._has_seen_beat = store.read(store_info.read).beat_seen_at is not None
        return self._has_seen_beat or not store.is_default_file

    def close(self) -> None:
        if self._store:
            self._store.close()
        if self._link:
            self._link.drop()
        if self._producers:
            self._producers.close()
