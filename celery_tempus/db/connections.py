"""One process's connections to the database, safe across forks."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, ExceptionContext, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from celery_tempus.db import sqlite_file
from celery_tempus.db.dialects import Dialect, dialect_for
from celery_tempus.db.turns import Turns
from celery_tempus.errors import StoreError
from celery_tempus.model.passwords import hide_passwords
from celery_tempus.model.text import describe_error

# The drivers of our extras, for URLs that name none.
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mariadb+pymysql",
}
_PACKAGES = {"psycopg": "'psycopg[binary]'", "pymysql": "PyMySQL"}


class Connections:
    """Owns the SQLAlchemy engine, which is created at first use and again in a forked child."""

    def __init__(self, url: str | URL, options: dict[str, Any], is_default: bool = False) -> None:
        try:
            parsed = make_url(url)
        except (ArgumentError, ValueError):
            raise StoreError(
                "tempus_database_url is not a database URL such as postgresql://user:password@host/name."
            ) from None
        if "@" in f"{parsed.host}{parsed.host and parsed.database}":
            raise StoreError("tempus_database_url has an @ in its password: write it as %40.")
        self.url = parsed.set(drivername=_DRIVERS.get(parsed.drivername, parsed.drivername))
        self.dialect = dialect_for(self.url)
        self.file = _sqlite_file(self.url)
        if self.file:
            self.url = self.url.set(database=str(self.file))  # a later chdir must not move the store
        self._options = options
        self._is_default = is_default
        self._is_only_looking = False
        self._engine: Engine | None = None
        self._turns: Turns | None = None
        self._lock = threading.RLock()
        _all.add(self)

    def __str__(self) -> str:
        return str(self.file or hide_passwords(self.url.render_as_string(hide_password=True)))

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        turn = self._turns.turn() if self._turns else nullcontext()
        with self._lock if self.dialect.shares_one_connection else turn:
            connection = (self._engine or self._create()).connect()
            with connection:
                yield connection

    def keep_only(self, number: int) -> None:
        """Have this process's threads take turns on fewer connections. More open while a call is stuck."""
        if not self.dialect.shares_one_connection and not self._options.keys() & {"poolclass", "pool_size"}:
            self._turns = Turns(number)
            self.close()

    @contextmanager
    def only_looking(self) -> Iterator[None]:
        """Leave an existing SQLite file's permissions and journal mode as they are."""
        self._is_only_looking = True
        try:
            yield
        finally:
            self._is_only_looking = False
            if self.file:
                self.close()

    def close(self) -> None:
        with self._lock:
            engine, self._engine = self._engine, None
            if engine:
                engine.dispose()

    def _create(self) -> Engine:
        options = self.dialect.engine_options(self.url)
        ours = {name: value for name, value in options["connect_args"].items() if name not in self.url.query}
        if self._turns:
            options.update(
                pool_size=self._turns.number, max_overflow=options["pool_size"] - self._turns.number
            )
        if "poolclass" in self._options:
            options = {}  # our pool sizes may not fit another kind of pool
        options = {
            **options,
            **self._options,
            "connect_args": {**ours, **self._options.get("connect_args", {})},
            "isolation_level": "AUTOCOMMIT",
            "skip_autocommit_rollback": True,
            "hide_parameters": True,
        }
        with self._lock:
            if self._engine is None:
                try:
                    engine = create_engine(self.url, **options)
                except ImportError as error:
                    package = _PACKAGES.get(self.url.get_driver_name())
                    hint = f" Install it: pip install {package}" if package else ""
                    raise StoreError(f"The driver for {self} is missing ({error}).{hint}") from None
                except (ArgumentError, TypeError) as error:
                    raise StoreError(
                        f"tempus_database_url or tempus_engine_options is refused: {describe_error(error)}"
                    ) from None
                event.listen(engine, "connect", lambda connection, _: self._prepare(connection))
                event.listen(engine, "handle_error", self._replace_if_read_only)
                if file := self.file:
                    event.listen(engine, "do_connect", lambda *_: self._protect(file))
                self._engine = engine
            return self._engine

    def _prepare(self, connection: Any) -> None:
        self.dialect.prepare(connection)
        if not self._is_only_looking:
            self.dialect.prepare_database(connection)

    def _protect(self, file: Path) -> None:
        sqlite_file.protect(file, self._is_default and not self._is_only_looking)

    def _replace_if_read_only(self, context: ExceptionContext) -> None:
        """Drop the pool on a read-only error: after a failover, a new connection finds the new primary."""
        if self.dialect.is_read_only(context.original_exception):
            context.is_disconnect = True


def is_read_only(connection: Connection, dialect: Dialect) -> bool:
    """Ask whether writes are refused. If so, drop the pool, whose sessions may outlast a failover."""
    if refuses := dialect.refuses_writes(connection):
        connection.detach()
        connection.engine.dispose()
    return refuses


def _sqlite_file(url: URL) -> Path | None:
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:") or "uri" in url.query:
        return None
    return Path(str(url.database)).expanduser().absolute()


_all: weakref.WeakSet[Connections] = weakref.WeakSet()
_forking = threading.RLock()
_held_for_fork: list[Connections] = []
_inherited: list[Engine] = []


def _before_fork() -> None:
    # SQLite tracks its file locks in memory. A child that inherited them would wait for itself for ever.
    _forking.acquire()
    for connections in list(_all):
        if connections.file:
            connections._lock.acquire()
            _held_for_fork.append(connections)
            connections.close()


def _after_fork_in_parent() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _forking.release()


def _after_fork_in_child() -> None:
    global _forking
    _forking = threading.RLock()
    _held_for_fork.clear()
    for connections in list(_all):
        connections._lock, connections._turns = threading.RLock(), None
        if connections._engine and not connections.dialect.shares_one_connection:
            _inherited.append(connections._engine)  # collecting it could close the parent's sockets
            connections._engine = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
