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
    "DIALECTS",
    "LOCK_TIMEOUT",
    "Dialect",
    "MySQL",
    "PostgreSQL",
    "dialect_for",
    "transaction",
]

DIALECTS = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MySQL, "mariadb": MySQL}


def dialect_for(url: URL) -> Dialect:
    if url.get_backend_name() not in DIALECTS:
        raise StoreError(
            f"tempus_database_url names {url.get_backend_name()!r}; use sqlite, postgresql, mariadb or mysql."
        )
    return DIALECTS[url.get_backend_name()]()
