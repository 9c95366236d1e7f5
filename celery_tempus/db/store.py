"""The store: runs store functions in transactions, and runs them again when that is safe."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, cast

from celery.exceptions import SoftTimeLimitExceeded
from sqlalchemy import Connection, select
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, ProgrammingError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from celery_tempus.db import audit, commit_markers, migrate
from celery_tempus.db.clock import Clock
from celery_tempus.db.connections import Connections
from celery_tempus.db.dialects import CONNECT_TIMEOUT, transaction
from celery_tempus.db.outer_transaction import OuterTransaction
from celery_tempus.db.tables import tables_for
from celery_tempus.db.transaction import AfterCommit, Tx
from celery_tempus.errors import StoreError, StoreInDoubt, StoreUnavailable
from celery_tempus.model.text import describe_error
from celery_tempus.settings import DEFAULT_DATABASE_URL, Settings

P = ParamSpec("P")
T = TypeVar("T")
logger = logging.getLogger("celery_tempus")

_TRIES = 6
_WARN_AGAIN_AFTER = 300

_Kind = Literal["read", "autocommit", "confirmed autocommit", "write", "confirmed write"]


@dataclass(slots=True)
class _Progress:
    """How far one try got."""

    has_begun: bool = False
    is_committing: bool = False
    mark: str | None = None
    result: Any = None
    after_commit: AfterCommit = field(default_factory=AfterCommit)


class Store:
    """The database of one app. Its methods call a function with a `Tx` and return its result.

    While the calling thread is in a transaction of Django's, `outer` makes each call a part of that.
    """

    tracks_every_queue = False  # true in a sandbox, whose one worker serves them all

    def __init__(self, settings: Settings, clock: Clock | None = None) -> None:
        self.settings = settings
        self.connections = Connections(
            settings.database_url or DEFAULT_DATABASE_URL, settings.engine_options, self.is_default_file
        )
        self.dialect = self.connections.dialect
        self.tables = tables_for(settings.table_prefix)
        self.clock = clock or Clock()
        self.listeners: list[Callable[[AfterCommit], None]] = []
        self.outer = OuterTransaction()
        self.id = ""  # known after the first call
        self._is_checked = False
        self._refused_at = float("-inf")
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
            return self._run(lambda tx: function(tx, *args, **kwargs), "read")
        self._empty = self._empty or Store(Settings(database_url="sqlite://"))
        return self._empty.read(function, *args, **kwargs)

    def write(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function in one transaction. It may be run again, so it must do nothing but SQL.

        If the answer to its COMMIT is lost, this raises StoreInDoubt. One that changes a job or records an
        audit entry is confirmed, as by `write_confirmed`.
        """
        return self._run(lambda tx: function(tx, *args, **kwargs), "write")

    def write_confirmed(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `write`, but if the answer to COMMIT is lost, ask the database whether it committed.

        That costs one more insert. StoreInDoubt is then raised only if the database stays down.
        """
        return self._run(lambda tx: function(tx, *args, **kwargs), "confirmed write")

    def autocommit(self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function outside a transaction. Each statement commits alone, and must be safe to repeat.

        A repeat may find its own work done, so the result cannot prove that nothing was changed.
        """
        return self._run(lambda tx: function(tx, *args, **kwargs), "autocommit")

    def autocommit_confirmed(
        self, function: Callable[Concatenate[Tx, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `autocommit`, but a lost answer is followed by a repeat however long it was awaited.

        StoreInDoubt is then raised only if the database stays down.
        """
        return self._run(lambda tx: function(tx, *args, **kwargs), "confirmed autocommit")

    def now(self) -> datetime:
        return self.read(lambda tx: tx.now)

    def migrate(self) -> None:
        self._run_alone(lambda tx: None, "read", may_migrate=True)

    def refresh(self) -> None:
        """Bring the tables, the store's id and its clock up to date, for work on another's connection."""
        if not self._is_checked or self.clock.is_stale:
            self._run_alone(lambda tx: None, "read")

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

    def announce(self, after_commit: AfterCommit) -> None:
        """Tell the listeners what a transaction has committed. A listener's error is only logged."""
        if after_commit.jobs or after_commit.runs or after_commit.has_work or after_commit.notices:
            self.outer.on_commit(lambda: self._tell_listeners(after_commit))

    def _tell_listeners(self, after_commit: AfterCommit) -> None:
        for listener in self.listeners:
            try:
                listener(after_commit)
            except SoftTimeLimitExceeded:
                raise
            except Exception as error:
                logger.warning("A change is stored but was not announced: %s", describe_error(error))

    def _run(self, function: Callable[[Tx], T], kind: _Kind) -> T:
        if self.outer.is_open:
            return self.outer.run(function, is_write=kind != "read")
        return self._run_alone(function, kind)

    def _run_alone(self, function: Callable[[Tx], T], kind: _Kind, may_migrate: bool = False) -> T:
        """Call the function, and again after a conflict or a lost connection when that is safe."""
        started = time.monotonic()
        has_reconnected = is_in_doubt = False
        for tries_left in reversed(range(_TRIES)):
            progress = _Progress()
            try:
                self._try(function, kind, may_migrate, progress)
            except DBAPIError as error:
                is_read_only = self.dialect.is_read_only(error.orig)
                is_unanswered = error.connection_invalidated and not is_read_only
                was_in_doubt = is_in_doubt
                is_in_doubt |= is_unanswered and kind.endswith("autocommit") and progress.has_begun
                if is_unanswered and progress.is_committing and self._was_committed(progress, error):
                    break
                if is_read_only:
                    # If a new connection cannot write either, more of them would only burden the server.
                    may_repeat, has_reconnected = not has_reconnected, True
                elif is_unanswered:
                    # A connection that died overnight fails at once.
                    may_repeat = time.monotonic() - started < CONNECT_TIMEOUT
                    may_repeat |= kind == "confirmed autocommit" and is_in_doubt and not was_in_doubt
                else:
                    may_repeat = isinstance(error, IntegrityError) or self.dialect.is_conflict(error)
                if not (tries_left and may_repeat):
                    raise self._failure(error, is_in_doubt) from None
                time.sleep(random.uniform(0, 0.002 * 2 ** (_TRIES - tries_left)))
            except PoolTimeout:
                failure = StoreInDoubt if is_in_doubt else StoreUnavailable
                raise failure(f"No connection to {self} became free.") from None
            else:
                break
        self.announce(progress.after_commit)
        return cast(T, progress.result)

    def _try(self, function: Callable[[Tx], T], kind: _Kind, may_migrate: bool, progress: _Progress) -> None:
        with self.connections.connect() as connection:
            if not self._is_checked:
                migrate.ensure(connection, self.dialect, self.settings, may_migrate)
                self._sample_clock(connection)
                self._is_checked = True
            elif self.clock.is_stale:
                self._sample_clock(connection)
            is_atomic = kind in ("write", "confirmed write")
            with transaction(connection, self.dialect.begin) if is_atomic else nullcontext():
                tx = self.tx(connection)
                progress.has_begun = True
                progress.result = tx.call(function)
                progress.after_commit = tx.after_commit
                if is_atomic:
                    audit.record(tx)
                    needs_marker = (
                        kind == "confirmed write" or tx.after_commit.jobs or tx.after_commit.audit_entries
                    )
                    if needs_marker and not self.dialect.shares_one_connection:  # SQLite always answers
                        progress.mark = commit_markers.mark(tx)
                    progress.is_committing = True

    def _was_committed(self, progress: _Progress, error: DBAPIError) -> bool:
        if progress.mark:
            with suppress(StoreError):
                return self.autocommit(commit_markers.was_made, progress.mark)
        raise self._failure(error, is_in_doubt=True) from None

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

    def _failure(self, error: DBAPIError, is_in_doubt: bool) -> StoreError:
        self._is_checked = False  # it may come back empty, or migrated
        cause = describe_error(error.orig or error).splitlines()[0]
        if self.connections.file and not self.connections.file.parent.is_dir():
            cause = "its folder does not exist"
        if self.dialect.is_at_connection_limit(error.orig):
            self._warn_of_connection_limit(cause)
        if is_in_doubt:
            return StoreInDoubt(
                f"The database at {self} was lost during a change, which may have been made: {cause}"
            )
        if isinstance(error, (DataError, IntegrityError, ProgrammingError)):
            return StoreError(f"The database at {self} refused a statement: {cause}")
        failure = StoreUnavailable(f"The database at {self} is not available: {cause}")
        is_answer = error.statement is not None and not error.connection_invalidated
        failure.may_be_about_a_row = is_answer and not self.dialect.shares_one_connection
        return failure

    def _warn_of_connection_limit(self, cause: str) -> None:
        """Log that the database refuses connections, which callers that retry quietly would hide."""
        last, self._refused_at = self._refused_at, time.monotonic()
        if self._refused_at - last > _WARN_AGAIN_AFTER:
            logger.warning(
                "The database at %s is at its connection limit, so runs may be late. "
                "Raise the limit, or put a pooler in front of it. %s",
                *(self, cause),
            )
