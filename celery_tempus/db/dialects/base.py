"""What each database must provide, and the limits that all of them keep.

Connections stay in autocommit and transactions are begun by hand. A single statement then costs one round
trip, SQLite gets `BEGIN IMMEDIATE`, and PostgreSQL gets its limits per transaction, which PgBouncer allows.
"""

from __future__ import annotations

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
    Table,
    bindparam,
    literal_column,
)
from sqlalchemy.exc import DBAPIError

CONNECT_TIMEOUT = 5
LOCK_TIMEOUT = 10
CALL_TIMEOUT = 15
MIGRATION_TIMEOUT = 600
# While a migration waits for a table, everyone else waits behind it. So it soon gives way, and tries again.
TABLE_LOCK_TIMEOUT = 1
# The server ends a transaction whose client has been silent this long, so a frozen replica frees its rows.
FROZEN_TIMEOUT = 2

# PostgreSQL keeps the plan of a statement with this comment, which must suit any values.
PREPARED = "/* prepared */"

# Five connections at most, however many threads or greenlets share them.
POOL = {"pool_size": 5, "max_overflow": 0, "pool_timeout": 30, "pool_recycle": 300, "pool_use_lifo": True}


class Dialect:
    """What differs between databases. Each has a subclass."""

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

    def prepare_database(self, connection: Any) -> None:
        """Make the settings that outlast the connection."""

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

    def is_lock_timeout(self, error: DBAPIError) -> bool:
        """Whether a statement gave up waiting for a table or a row."""
        return False

    def is_read_only(self, error: BaseException | None) -> bool:
        """Whether the driver's error says that this session may not write, as after a failover."""
        return False

    def refuses_writes(self, connection: Connection) -> bool:
        """Ask the server whether this session is read-only, without trying to write."""
        return False

    def is_at_connection_limit(self, error: BaseException | None) -> bool:
        return False

    @contextmanager
    def migrating(self, connection: Connection, prefix: str) -> Iterator[None]:
        """Keep other processes from migrating at the same time."""
        with transaction(connection, self.begin):
            yield

    def epoch(self, moment: Any) -> Any:
        """A stored time as seconds since 1970."""
        raise NotImplementedError

    def clock(self) -> Any:
        return literal_column(self.epoch_now, Double(asdecimal=False))


@contextmanager
def transaction(connection: Connection, begin: str) -> Iterator[None]:
    """Run the block between `begin` and COMMIT, and roll back if it raises."""
    try:
        connection.exec_driver_sql(begin)
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        if not connection.invalidated:
            with suppress(DBAPIError):
                connection.exec_driver_sql("ROLLBACK")
        raise
