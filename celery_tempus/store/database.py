"""The store: runs store functions in transactions, and runs them again when that is safe."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Concatenate, ParamSpec, TypeVar

from celery.exceptions import SoftTimeLimitExceeded
from sqlalchemy import Connection, select
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, ProgrammingError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from celery_tempus.errors import StoreError, StoreUnavailable
from celery_tempus.model.text import describe_error
from celery_tempus.settings import DEFAULT_DATABASE_URL, Settings
from celery_tempus.store import actions, migrate
from celery_tempus.store.clock import Clock
from celery_tempus.store.dialects import CONNECT_TIMEOUT, transaction
from celery_tempus.store.engine import Connections
from celery_tempus.store.tables import tables_for
from celery_tempus.store.tx import News, Tx

P = ParamSpec("P")
T = TypeVar("T")
logger = logging.getLogger("celery_tempus")

_TRIES = 6


class Store:
    def __init__(self, settings: Settings, clock: Clock | None = None) -> None:
        self.settings = settings
        self.connections = Connections(settings.database_url or DEFAULT_DATABASE_URL, settings.engine_options)
        self.dialect = self.connections.dialect
        self.tables = tables_for(settings.table_prefix)
        self.clock = clock or Clock()
        self.listeners: list[Callable[[News], None]] = []
        self.id = ""  # known after the first call
        self._is_checked = False
        self._empty: Store | None = None
        state = self.tables.state.c
        self._clock_query = select(
            self.dialect.clock().label("now"), state.clock_offset, state.store_id, state.oldest_reader
        )

    def __str__(self) -> str:
        return str(self.connections)

    @property
    def is_default_file(self) -> bool:
        return not self.settings.database_url

    @property
    def exists(self) -> bool:
        return self.connections.file is None or self.connections.file.exists()

    def read(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function that only reads. It never creates a SQLite file: a missing one reads as empty."""
        if self._is_checked or self.exists:
            return self._run(lambda tx: function(tx, *args, **kwargs), atomic=False)
        self._empty = self._empty or Store(Settings(database_url="sqlite://"))
        return self._empty.read(function, *args, **kwargs)

    def write(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function in one transaction. It may be run again, so it must do nothing but SQL."""
        return self._run(lambda tx: function(tx, *args, **kwargs), atomic=True)

    def step(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function whose statements each stand alone and can be repeated."""
        return self._run(lambda tx: function(tx, *args, **kwargs), atomic=False)

    def now(self) -> datetime:
        return self.read(lambda tx: tx.now)

    def migrate(self) -> None:
        self._run(lambda tx: None, atomic=False, may_migrate=True)

    def shift_clock(self, by: timedelta) -> None:
        """Move the time of every process that uses this store. For tests."""
        state = self.tables.state
        shifted = state.update().values(clock_offset=state.c.clock_offset + by.total_seconds())
        self.write(lambda tx: tx.execute(shifted))
        self.clock.expire()

    def close(self) -> None:
        self.connections.close()
        if self._empty:
            self._empty.close()
        self._is_checked = False

    def announce(self, news: News) -> None:
        if news.jobs or news.runs or news.has_work or news.notices:
            for listener in self.listeners:
                try:
                    listener(news)
                except SoftTimeLimitExceeded:
                    raise
                except Exception as error:
                    logger.warning("A change is stored but was not announced: %s", describe_error(error))

    def _run(self, function: Callable[[Tx], T], *, atomic: bool, may_migrate: bool = False) -> T:
        started = time.monotonic()
        for tries_left in reversed(range(_TRIES)):
            try:
                result, news = self._try(function, atomic, may_migrate)
            except DBAPIError as error:
                lost_a_race = isinstance(error, IntegrityError) or self.dialect.is_conflict(error)
                # A connection that died overnight fails at once. A COMMIT without an answer may have worked.
                was_dropped = error.connection_invalidated and error.statement != "COMMIT"
                is_quick = time.monotonic() - started < CONNECT_TIMEOUT
                if not tries_left or not (lost_a_race or (was_dropped and is_quick)):
                    raise self._failure(error) from None
                time.sleep(random.uniform(0, 0.002 * 2 ** (_TRIES - tries_left)))
            except PoolTimeout:
                raise StoreUnavailable(f"No connection to {self} became free.") from None
            else:
                break
        self.announce(news)
        return result

    def _try(self, function: Callable[[Tx], T], atomic: bool, may_migrate: bool) -> tuple[T, News]:
        with self.connections.connect() as connection:
            if not self._is_checked:
                migrate.ensure(connection, self.dialect, self.settings, may_migrate)
                self._sample_clock(connection)
                self._is_checked = True
            elif self.clock.is_stale:
                self._sample_clock(connection)
            if not atomic:
                tx = self.tx(connection)
                return function(tx), tx.news
            with transaction(connection, self.dialect.begin):
                tx = self.tx(connection)
                result = function(tx)
                actions.record(tx)
                return result, tx.news

    def tx(self, connection: Connection) -> Tx:
        return Tx(connection, self.tables, self.dialect, self.clock, self.clock.now(), self.settings.grace)

    def _sample_clock(self, connection: Connection) -> None:
        asked = time.monotonic()
        row: Any = connection.execute(self._clock_query).first()
        answered = time.monotonic()
        if row is None:
            raise StoreError(f"The table {self.tables.state.name} in {self} has lost its one row.")
        migrate.check_readable(row.oldest_reader)
        self.clock.sample(asked, answered, float(row.now), float(row.clock_offset))
        self.id = row.store_id

    def _failure(self, error: DBAPIError) -> StoreError:
        self._is_checked = False  # it may come back empty, or migrated
        cause = describe_error(error.orig or error).splitlines()[0]
        if self.connections.file and not self.connections.file.parent.is_dir():
            cause = "its folder does not exist"
        if isinstance(error, (DataError, IntegrityError, ProgrammingError)):
            return StoreError(f"The database at {self} refused a statement: {cause}")
        return StoreUnavailable(f"The database at {self} is not available: {cause}")
