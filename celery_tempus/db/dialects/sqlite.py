"""SQLite, for one machine."""

from __future__ import annotations

import sqlite3
import time
from typing import Any

from sqlalchemy import URL, Double, Insert, StaticPool, Table, func
from sqlalchemy.dialects import sqlite

from celery_tempus.db.dialects.base import LOCK_TIMEOUT, Dialect


class SQLite(Dialect):
    # A read that turns into a write fails at once, whatever the busy timeout.
    begin = "BEGIN IMMEDIATE"
    epoch_now = "tempus_now()"
    shares_one_connection = True
    truncates_in_casts = True

    def engine_options(self, url: URL) -> dict[str, Any]:
        return {
            "poolclass": StaticPool,
            "connect_args": {"timeout": LOCK_TIMEOUT, "check_same_thread": False},
        }

    def prepare(self, connection: Any) -> None:
        connection.create_function("tempus_now", 0, time.time)  # SQLite's own clock stops at milliseconds
        connection.text_factory = lambda raw: raw.decode(errors="replace")  # one damaged row fails no query

    def prepare_database(self, connection: Any) -> None:
        # Switching a new file to WAL ignores the busy timeout when processes race for it.
        deadline = time.monotonic() + LOCK_TIMEOUT
        while True:
            try:
                connection.execute("PRAGMA journal_mode=WAL")
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def insert_new(self, table: Table) -> Insert:
        return sqlite.insert(table).on_conflict_do_nothing()

    def epoch(self, moment: Any) -> Any:
        return (func.julianday(moment, type_=Double) - 2440587.5) * 86400
