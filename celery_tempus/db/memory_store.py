"""A store in memory, for tests. It tells nothing to the app's Redis, and raises no alert."""

from __future__ import annotations

import atexit
import sqlite3
from datetime import timedelta
from functools import cache
from typing import Any

from celery_tempus.db.clock import Clock
from celery_tempus.db.store import Store
from celery_tempus.settings import Settings

CUT_OFF = {
    "auto_migrate": True,
    "engine_options": {},
    "sync_backend": "off",
    "alert_after": timedelta(days=36_500),  # or a worker would report that no beat is running
    "alert_mail_to": [],
    "alert_webhook_secret_url": None,
    "heartbeat_secret_url": None,
}


class MemoryStore(Store):
    """Has the app's settings, except those that name a database or another service."""

    def __init__(self, settings: Settings, clock: Clock | None = None) -> None:
        self._database = _connect()
        self._is_discarded = False
        _migrated(settings.table_prefix).backup(self._database)
        super().__init__(settings.model_copy(update={**CUT_OFF, **_in_memory(self._database)}), clock)

    def snapshot(self) -> sqlite3.Connection:
        """Copy what the store holds, for `restore`. Close the copy when it has served."""
        copy = _connect()
        with self.connections.connect():
            self._database.backup(copy)
        return copy

    def restore(self, snapshot: sqlite3.Connection | None) -> None:
        """Put back what a snapshot holds. With None, empty the store."""
        if not self._is_discarded:
            with self.connections.connect():
                (snapshot or _migrated(self.settings.table_prefix)).backup(self._database)

    def close(self) -> None:
        """The code under test may call `tempus.close()`, which must not empty the store."""

    def discard(self) -> None:
        self._is_discarded = True
        super().close()
        self._database.close()


def _connect() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", check_same_thread=False)


def _in_memory(connection: sqlite3.Connection) -> dict[str, Any]:
    return {"database_url": "sqlite://", "engine_options": {"creator": lambda: connection}}


@cache
def _migrated(prefix: str) -> sqlite3.Connection:
    """Copying an empty store is far quicker than migrating one for every test."""
    connection = _connect()
    store = Store(Settings(table_prefix=prefix, **_in_memory(connection)))
    store.migrate()
    atexit.register(store.close)
    return connection
