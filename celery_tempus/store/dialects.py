"""Everything in which the databases differ.

Connections stay in autocommit and transactions are begun by hand. A single statement then costs one round
trip, SQLite gets `BEGIN IMMEDIATE`, and PostgreSQL gets its limits per transaction, which PgBouncer allows.
"""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import (
    URL,
    Column,
    ColumnElement,
    Connection,
    Double,
    Insert,
    StaticPool,
    String,
    Table,
    Text,
    any_,
    bindparam,
    cast,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.exc import DBAPIError

from celery_tempus.errors import StoreError
from celery_tempus.model.text import digest

CONNECT_TIMEOUT = 5
LOCK_TIMEOUT = 10
CALL_TIMEOUT = 15
MIGRATION_TIMEOUT = 600
# The server ends a transaction whose client has been silent this long, so a frozen replica frees its rows.
FROZEN_TIMEOUT = 2
PATIENCE = 60

# Five connections at most, however many threads or greenlets share them.
_POOL = {"pool_size": 5, "max_overflow": 0, "pool_timeout": 30, "pool_recycle": 300, "pool_use_lifo": True}


class Dialect:
    begin = "BEGIN"
    epoch_now: str
    shares_one_connection = False
    takes_json_rows = False
    truncates_in_casts = False  # rather than rounds; such a database may lack `floor`
    chains_updates = False  # one statement can update two tables

    def engine_options(self, url: URL) -> dict[str, Any]:
        raise NotImplementedError

    def prepare(self, connection: Any) -> None:
        """Set up a new driver connection."""

    def insert_new(self, table: Table) -> Insert:
        """An insert that leaves out rows which a unique key refuses."""
        raise NotImplementedError

    def among(self, column: Column[Any], parameter: str) -> ColumnElement[bool]:
        """Whether the column's value is one of a list, which is passed through `listed`."""
        return column.in_(bindparam(parameter, expanding=True))

    def listed(self, values: Collection[Any]) -> Any:
        return list(values)

    def is_conflict(self, error: DBAPIError) -> bool:
        """Whether the transaction lost to another and can simply be run again."""
        return False

    @contextmanager
    def migrating(self, connection: Connection, prefix: str) -> Iterator[None]:
        """Keep other processes from migrating at the same time."""
        with transaction(connection, self.begin):
            yield

    @contextmanager
    def patient(self, connection: Connection) -> Iterator[None]:
        """Let this transaction compute for a while without being taken for frozen."""
        yield

    def epoch(self, moment: Any) -> Any:
        """A stored time as seconds since 1970."""
        raise NotImplementedError

    def clock(self) -> Any:
        return literal_column(self.epoch_now, Double(asdecimal=False))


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


class PostgreSQL(Dialect):
    begin = (
        "BEGIN ISOLATION LEVEL READ COMMITTED; "
        f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_TIMEOUT}s'; "
        f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}s'"
    )
    epoch_now = "CAST(extract(epoch FROM clock_timestamp()) AS double precision)"
    takes_json_rows = True
    chains_updates = True

    def engine_options(self, url: URL) -> dict[str, Any]:
        arguments: dict[str, Any] = {
            "connect_timeout": CONNECT_TIMEOUT,
            "keepalives_idle": 30,
            "keepalives_interval": 5,
            "tcp_user_timeout": CALL_TIMEOUT * 1000,
            "client_encoding": "utf8",
        }
        if url.get_driver_name() == "psycopg":
            arguments["prepare_threshold"] = None  # PgBouncer loses prepared statements
        return {**_POOL, "connect_args": arguments}

    def prepare(self, connection: Any) -> None:
        _bound_psycopg_calls(connection, CALL_TIMEOUT)

    def insert_new(self, table: Table) -> Insert:
        return postgresql.insert(table).on_conflict_do_nothing()

    def among(self, column: Column[Any], parameter: str) -> ColumnElement[bool]:
        # One value, however long the list: psycopg adapts a list, or a parameter, item by item in Python.
        items = func.json_array_elements_text(cast(bindparam(parameter, type_=Text), postgresql.JSON))
        kind = Text() if isinstance(column.type, String) else column.type
        return column == any_(func.array(select(cast(items, kind)).scalar_subquery()))

    def listed(self, values: Collection[Any]) -> Any:
        return json.dumps(list(values))

    def epoch(self, moment: Any) -> Any:
        return func.date_part("epoch", moment, type_=Double)

    def is_conflict(self, error: DBAPIError) -> bool:
        code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None)
        return code in ("40001", "40P01")

    @contextmanager
    def patient(self, connection: Connection) -> Iterator[None]:
        connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE}s'")
        yield
        connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_TIMEOUT}s'")

    @contextmanager
    def migrating(self, connection: Connection, prefix: str) -> Iterator[None]:
        driver = connection.connection.dbapi_connection
        _bound_psycopg_calls(driver, MIGRATION_TIMEOUT)
        try:
            with transaction(connection, "BEGIN ISOLATION LEVEL READ COMMITTED"):
                connection.execute(select(func.pg_advisory_xact_lock(int(digest(prefix)[:15], 16))))
                yield
        finally:
            _bound_psycopg_calls(driver, CALL_TIMEOUT)


def _bound_psycopg_calls(connection: Any, seconds: float) -> None:
    """libpq has no read timeout, so a frozen server would block a call for ever."""
    wait = getattr(type(connection), "wait", None)
    if wait is None:
        return

    def bounded(generator: Any, **options: Any) -> Any:
        started = time.monotonic()
        try:
            return wait(connection, generator, **{"timeout": seconds, **options})
        except connection.Error:
            if time.monotonic() - started < seconds:
                raise
            connection.pgconn.finish()
            raise connection.OperationalError(f"no answer within {seconds} s") from None

    connection.wait = bounded


class MySQL(Dialect):
    epoch_now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6"

    def engine_options(self, url: URL) -> dict[str, Any]:
        timeouts = {"read_timeout": CALL_TIMEOUT, "write_timeout": CALL_TIMEOUT}
        return {
            **_POOL,
            "connect_args": {"connect_timeout": CONNECT_TIMEOUT, "charset": "utf8mb4", **timeouts},
        }

    def prepare(self, connection: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            cursor.execute(f"SET SESSION innodb_lock_wait_timeout = {LOCK_TIMEOUT}")
            cursor.execute(_idle_limit(FROZEN_TIMEOUT))

    @contextmanager
    def patient(self, connection: Connection) -> Iterator[None]:
        connection.exec_driver_sql(_idle_limit(PATIENCE))
        try:
            yield
        finally:
            if not connection.invalidated:
                connection.exec_driver_sql(_idle_limit(FROZEN_TIMEOUT))

    def insert_new(self, table: Table) -> Insert:
        # INSERT IGNORE would also swallow errors that are no duplicates.
        key = next(iter(table.primary_key))
        return mysql.insert(table).on_duplicate_key_update({key.name: key})

    def epoch(self, moment: Any) -> Any:
        return func.timestampdiff(literal_column("MICROSECOND"), "1970-01-01", moment, type_=Double) / 1e6

    def is_conflict(self, error: DBAPIError) -> bool:
        return getattr(error.orig, "args", ())[:1] in ((1213,), (1020,))

    @contextmanager
    def migrating(self, connection: Connection, prefix: str) -> Iterator[None]:
        name = func.md5(func.concat(func.database(), prefix))
        deadline = time.monotonic() + MIGRATION_TIMEOUT
        while not connection.scalar(select(func.get_lock(name, LOCK_TIMEOUT))):
            if time.monotonic() > deadline:
                raise StoreError("Another process has been migrating the store for ten minutes.")
        try:
            yield
        finally:
            with suppress(DBAPIError):
                connection.execute(select(func.release_lock(name)))


def _idle_limit(seconds: int) -> str:
    # Only MariaDB runs what is inside this kind of comment. MySQL has no such limit.
    return f"SET @tempus = 1 /*M! , SESSION idle_transaction_timeout = {seconds} */"


def dialect_for(url: URL) -> Dialect:
    dialects = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MySQL, "mariadb": MySQL}
    if url.get_backend_name() not in dialects:
        raise StoreError(
            f"tempus_database_url names {url.get_backend_name()!r}; use sqlite, postgresql, mariadb or mysql."
        )
    return dialects[url.get_backend_name()]()


@contextmanager
def transaction(connection: Connection, begin: str) -> Iterator[None]:
    try:
        connection.exec_driver_sql(begin)
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        if not connection.invalidated:
            with suppress(DBAPIError):
                connection.exec_driver_sql("ROLLBACK")
        raise
