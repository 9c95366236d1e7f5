"""MariaDB and MySQL."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import URL, Connection, Double, Insert, Table, func, literal_column, select
from sqlalchemy.dialects import mysql
from sqlalchemy.exc import DBAPIError

from celery_tempus.db.dialects.base import (
    CALL_TIMEOUT,
    CONNECT_TIMEOUT,
    FROZEN_TIMEOUT,
    LOCK_TIMEOUT,
    MIGRATION_TIMEOUT,
    POOL,
    TABLE_LOCK_TIMEOUT,
    Dialect,
)
from celery_tempus.errors import StoreError


class MySQL(Dialect):
    epoch_now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6"

    def engine_options(self, url: URL) -> dict[str, Any]:
        timeouts = {"read_timeout": CALL_TIMEOUT, "write_timeout": CALL_TIMEOUT}
        return {
            **POOL,
            "connect_args": {"connect_timeout": CONNECT_TIMEOUT, "charset": "utf8mb4", **timeouts},
        }

    def prepare(self, connection: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            cursor.execute(f"SET SESSION innodb_lock_wait_timeout = {LOCK_TIMEOUT}")
            # Only MariaDB runs what is inside this kind of comment. MySQL has no such limit.
            cursor.execute(f"SET @tempus = 1 /*M! , SESSION idle_transaction_timeout = {FROZEN_TIMEOUT} */")

    def insert_new(self, table: Table) -> Insert:
        # INSERT IGNORE would also swallow errors that are no duplicates.
        key = next(iter(table.primary_key))
        return mysql.insert(table).on_duplicate_key_update({key.name: key})

    def epoch(self, moment: Any) -> Any:
        return func.timestampdiff(literal_column("MICROSECOND"), "1970-01-01", moment, type_=Double) / 1e6

    def is_conflict(self, error: DBAPIError) -> bool:
        return _code(error.orig) in (1213, 1020)

    def is_read_only(self, error: BaseException | None) -> bool:
        return _code(error) in (1290, 1792, 1836)

    def refuses_writes(self, connection: Connection) -> bool:
        # Each release has only some of these names, and SHOW leaves out the others.
        names = "'read_only', 'innodb_read_only', 'transaction_read_only', 'tx_read_only'"
        found = connection.exec_driver_sql(f"SHOW VARIABLES WHERE Variable_name IN ({names})")
        return any(value != "OFF" for _, value in found)

    def is_at_connection_limit(self, error: BaseException | None) -> bool:
        return _code(error) in (1040, 1203, 1226)

    def is_lock_timeout(self, error: DBAPIError) -> bool:
        return _code(error.orig) == 1205

    @contextmanager
    def migrating(self, connection: Connection, prefix: str) -> Iterator[None]:
        name = func.md5(func.concat(func.database(), prefix))
        deadline = time.monotonic() + MIGRATION_TIMEOUT
        while not connection.scalar(select(func.get_lock(name, LOCK_TIMEOUT))):
            if time.monotonic() > deadline:
                raise StoreError("Another process has been migrating the store for ten minutes.")
        # Adding a CHECK copies its table, which can take longer than any other call may.
        # PyMySQL has no public way to change the timeout of an open connection.
        driver = getattr(connection.connection.dbapi_connection, "__dict__", {})
        timeouts = {"_read_timeout": driver["_read_timeout"]} if "_read_timeout" in driver else {}
        driver.update(dict.fromkeys(timeouts, MIGRATION_TIMEOUT))
        try:
            connection.exec_driver_sql(f"SET SESSION lock_wait_timeout = {TABLE_LOCK_TIMEOUT}")
            yield
        finally:
            driver.update(timeouts)
            if not connection.invalidated:
                with suppress(DBAPIError):
                    connection.execute(select(func.release_lock(name)))
                    connection.exec_driver_sql("SET SESSION lock_wait_timeout = DEFAULT")


def _code(error: BaseException | None) -> object:
    return error.args[0] if error and error.args else None
