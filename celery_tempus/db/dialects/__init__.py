"""Everything in which the databases differ."""

from __future__ import annotations

from sqlalchemy import URL

from celery_tempus.db.dialects.base import CALL_TIMEOUT, CONNECT_TIMEOUT, LOCK_TIMEOUT, Dialect, transaction
from celery_tempus.db.dialects.mysql import MySQL
from celery_tempus.db.dialects.postgresql import PostgreSQL
from celery_tempus.db.dialects.sqlite import SQLite
from celery_tempus.errors import StoreError

__all__ = [
    "CALL_TIMEOUT",
    "CONNECT_TIMEOUT",
    "LOCK_TIMEOUT",
    "Dialect",
    "MySQL",
    "PostgreSQL",
    "dialect_for",
    "transaction",
]


def dialect_for(url: URL) -> Dialect:
    dialects = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MySQL, "mariadb": MySQL}
    if url.get_backend_name() not in dialects:
        raise StoreError(
            f"tempus_database_url names {url.get_backend_name()!r}; use sqlite, postgresql, mariadb or mysql."
        )
    return dialects[url.get_backend_name()]()
