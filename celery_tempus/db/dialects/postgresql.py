"""PostgreSQL, also behind PgBouncer."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from sqlalchemy import (
    URL,
    Column,
    ColumnElement,
    Connection,
    Double,
    Insert,
    String,
    Table,
    Text,
    any_,
    bindparam,
    cast,
    func,
    select,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import DBAPIError

from celery_tempus.db.dialects.base import (
    CALL_TIMEOUT,
    CONNECT_TIMEOUT,
    FROZEN_TIMEOUT,
    LOCK_TIMEOUT,
    MIGRATION_TIMEOUT,
    POOL,
    PREPARED,
    TABLE_LOCK_TIMEOUT,
    Dialect,
    transaction,
)
from celery_tempus.model.text import digest

# libpq gives no code for a refused connection. The last is PgBouncer's.
_AT_THE_LIMIT = ("too many clients", "too many connections", "connection slots are", "no more connections")
_NOT_YET = sys.maxsize  # as `prepare_threshold`; the app may have given another
_PREPARE_AFTER = 2
_PLANS_KEPT_FOR = 3.0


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
            arguments["prepare_threshold"] = _NOT_YET
        return {**POOL, "connect_args": arguments}

    def prepare(self, connection: Any) -> None:
        _bound_psycopg_calls(connection, CALL_TIMEOUT)
        if getattr(connection, "prepare_threshold", None) == _NOT_YET:
            # A pooler may lose prepared statements.
            connection.prepare_threshold = _PREPARE_AFTER if is_direct(connection) else None
            connection.cursor_factory = _preparing_marked_statements(connection.cursor_factory)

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
        return _code(error.orig) in ("40001", "40P01")

    def is_read_only(self, error: BaseException | None) -> bool:
        return _code(error) == "25006"

    def refuses_writes(self, connection: Connection) -> bool:
        return bool(connection.scalar(select(func.current_setting("transaction_read_only"))) == "on")

    def is_at_connection_limit(self, error: BaseException | None) -> bool:
        return any(words in str(error) for words in _AT_THE_LIMIT)

    def is_lock_timeout(self, error: DBAPIError) -> bool:
        return _code(error.orig) == "55P03"

    @contextmanager
    def migrating(self, connection: Connection, prefix: str) -> Iterator[None]:
        driver = connection.connection.dbapi_connection
        _bound_psycopg_calls(driver, MIGRATION_TIMEOUT)
        try:
            with transaction(connection, "BEGIN ISOLATION LEVEL READ COMMITTED"):
                connection.execute(select(func.pg_advisory_xact_lock(int(digest(prefix)[:15], 16))))
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{TABLE_LOCK_TIMEOUT}s'")
                yield
        finally:
            _bound_psycopg_calls(driver, CALL_TIMEOUT)


def _code(error: BaseException | None) -> object:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def is_direct(connection: Any) -> bool:
    """Whether psycopg's connection has a session of its own. A pooler makes its process id up."""
    return bool(connection.execute("SELECT pg_backend_pid()").fetchone()[0] == connection.info.backend_pid)


def _forget_old_plans(connection: Any) -> None:
    """A plan for a small table scans it, and would be kept until the table is next analyzed."""
    now = time.monotonic()
    if connection.prepare_threshold is not None and now > vars(connection).setdefault(
        "replan_at", now + _PLANS_KEPT_FOR
    ):
        connection.replan_at = now + _PLANS_KEPT_FOR
        connection.execute("DISCARD PLANS")


@cache
def _preparing_marked_statements(cursor: Any) -> Any:
    """Subclass psycopg's cursor. Any other statement needs a plan that knows its values."""

    class Cursor(cursor):  # type: ignore[misc]
        def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
            is_marked = isinstance(query, str) and PREPARED in query
            if is_marked:
                _forget_old_plans(self.connection)
            return super().execute(query, params, **{**options, "prepare": None if is_marked else False})

    return Cursor


def _bound_psycopg_calls(connection: Any, seconds: float) -> None:
    """Give the connection's calls a timeout. libpq has none, so a frozen server would block for ever."""
    wait = getattr(type(connection), "wait", None)
    if wait is None:
        return

    def until(deadline: float, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        # psycopg resumes a waiting call ten times a second. Only late releases have a timeout.
        try:
            wanted = next(steps)
            while True:
                wanted = steps.send((yield wanted))
                if time.monotonic() > deadline:
                    raise TimeoutError
        except StopIteration as end:
            return end.value

    def bounded(steps: Any, *args: Any, **options: Any) -> Any:
        try:
            return wait(connection, until(time.monotonic() + seconds, steps), *args, **options)
        except TimeoutError:
            connection.pgconn.finish()
            raise connection.OperationalError(f"no answer within {seconds} s") from None

    connection.wait = bounded
