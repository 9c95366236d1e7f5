"""One app's settings and store, opened when they are first needed."""

from __future__ import annotations

import threading

from celery import Celery

from celery_tempus.errors import StoreError
from celery_tempus.settings import Settings, app_zone, read_settings
from celery_tempus.store import state
from celery_tempus.store.database import Store

_creating = threading.RLock()


class Context:
    def __init__(self, app: Celery) -> None:
        self.app = app
        self._store: Store | None = None
        self._is_served = False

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
                self._store = self._store or Store(settings)
        return self._store

    @property
    def settings(self) -> Settings:
        return self.store.settings

    @property
    def zone(self) -> str:
        return app_zone(self.app)

    def store_for_new_runs(self) -> Store:
        """A run made in a file that no beat reads, because a setting is missing here, would never start."""
        store = self.store
        if store.is_default_file and not self._is_served:
            self._is_served = store.read(state.read).beat_seen_at is not None
            if not self._is_served:
                raise StoreError(
                    f"No beat has ever used {store}, so this run would never start. "
                    "Set tempus_database_url to the store that beat uses, or start beat in this folder first."
                )
        return store

    def close(self) -> None:
        if self._store:
            self._store.close()
