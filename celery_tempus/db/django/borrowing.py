"""Lends one of Django's connections to SQLAlchemy, which can neither end its transaction nor close it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connections
from sqlalchemy import URL, Connection, Engine, NullPool

from celery_tempus.db.django.databases import driver_of


class _Borrowed:
    """The driver's connection that Django has open in this thread."""

    def __init__(self, alias: str) -> None:
        database = connections[alias]
        database.ensure_connection()
        self._connection = database.connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def commit(self) -> None:
        pass

    def rollback(self) -> None:
        pass

    def close(self) -> None:
        pass


class Borrower:
    """Borrows the calling thread's connection to one of Django's databases."""

    def __init__(self, alias: str) -> None:
        url = URL.create(str(driver_of(connections[alias])))
        kind: Any = url.get_dialect()
        options = {"use_native_hstore": False} if url.get_backend_name() == "postgresql" else {}
        self._dialect = kind(dbapi=kind.import_dbapi(), **options)
        # Not by `create_engine`, whose engine would set each connection up as if it were its own.
        pool = NullPool(lambda: _Borrowed(alias), dialect=self._dialect)
        self._engine = Engine(pool, self._dialect, url, hide_parameters=True)
        self._knows_server = False
        self._asking = threading.Lock()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        with self._engine.connect() as connection:
            with self._asking:
                if not self._knows_server:
                    self._dialect.initialize(connection)
                    self._knows_server = True
            yield connection
