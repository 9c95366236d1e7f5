"""PostgreSQL's NOTIFY and LISTEN, which carry news between processes where there is no Redis."""

from __future__ import annotations

import selectors
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from celery_tempus.db.dialects.postgresql import PostgreSQL, is_direct
from celery_tempus.db.store import Store

_LONGEST_WAIT = 5


class CannotListen(Exception):
    """The connection has no session of its own, as behind PgBouncer, or its driver is not psycopg 3."""


def is_available(store: Store) -> bool:
    return isinstance(store.dialect, PostgreSQL)


def send(store: Store, channel: str, text: str) -> None:
    """Tell the listeners, if the database is there.

    It is apart from the change that it tells of, since commits that notify wait for each other.
    """
    with suppress(SQLAlchemyError), store.connections.connect() as connection:
        connection.execute(select(func.pg_notify(channel, text)))


def listen(store: Store, channel: str) -> Generator[list[bytes], None, None]:
    """Yield what has been sent: first nothing, once it listens, and then at least every few seconds."""
    with store.connections.connect() as connection:
        driver: Any = connection.connection.dbapi_connection
        if connection.dialect.driver != "psycopg" or not is_direct(driver):
            raise CannotListen
        connection.exec_driver_sql(
            f"LISTEN {connection.dialect.identifier_preparer.quote_identifier(channel)}"
        )
        connection.detach()  # or the pool would have one fewer
        # psycopg's own `notifies` wakes ten times a second.
        with closing(selectors.DefaultSelector()) as selector:
            selector.register(driver.fileno(), selectors.EVENT_READ)
            while True:
                yield [notice.extra for notice in iter(driver.pgconn.notifies, None)]
                if selector.select(_LONGEST_WAIT):
                    driver.pgconn.consume_input()
