"""A store that lives as long as one test, on a clock that moves only when it is told to."""

from __future__ import annotations

import atexit
import sqlite3
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from celery_tempus.db.clock import Clock
from celery_tempus.db.store import Store
from celery_tempus.settings import Settings

_CUT_OFF = {
    "auto_migrate": True,
    "engine_options": {},
    "sync_backend": "off",
    "alert_after": timedelta(days=36_500),  # or a worker would report that no beat is running
    "alert_mail_to": [],
    "alert_webhook_secret_url": None,
    "heartbeat_secret_url": None,
}


class ManualClock(Clock):
    def __init__(self, moment: datetime) -> None:
        super().__init__()
        self._moment = moment

    def now(self) -> datetime:
        return self._moment

    def move_to(self, moment: datetime) -> None:
        self._moment = max(self._moment, moment)


class SandboxStore(Store):
    def __init__(self, settings: Settings, clock: Clock, database_url: str | None) -> None:
        place: dict[str, Any] = {"database_url": database_url}
        if database_url is None:
            connection = _connect()
            _migrated(settings.table_prefix).backup(connection)
            place = _in_memory(connection)
        super().__init__(settings.model_copy(update={**_CUT_OFF, **place}), clock)

    def close(self) -> None:
        """The code under test may call `tempus.close()`, which must not empty the store."""

    def discard(self) -> None:
        super().close()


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
