"""Every write of a caller passes `write`, which joins the caller's transaction if there is one."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, event, inspect, literal, select
from sqlalchemy.exc import SQLAlchemyError

from celery_tempus.db import migrate, store_info
from celery_tempus.db.dialects import DIALECTS
from celery_tempus.db.pacing import paced_chunks
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Tx
from celery_tempus.errors import InvalidInput

P = ParamSpec("P")
T = TypeVar("T")
_UNANNOUNCED = "celery_tempus.after_commit"


def write(
    store: Store,
    session: Any,
    function: Callable[Concatenate[Tx, P], T],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """Call `function` in the session's transaction or, with no session, in one of its own."""
    if session is None:
        return store.write_confirmed(function, *args, **kwargs)
    return _in_session(store, session, lambda tx: function(tx, *args, **kwargs), is_write=True)


def read(
    store: Store,
    session: Any,
    function: Callable[Concatenate[Tx, P], T],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """Call a function that only reads. In a session it sees what that has yet to commit."""
    if session is None:
        return store.read(function, *args, **kwargs)
    return _in_session(store, session, lambda tx: function(tx, *args, **kwargs), is_write=False)


def steps(
    store: Store, session: Any, items: Iterable[T], most: int, size_of: Callable[[T], int] = lambda item: 0
) -> Iterator[list[T]]:
    """Split a bulk write. A session keeps its locks until it ends, so there a pause would help nobody."""
    return paced_chunks(store if session is None else None, items, most, size_of)


class CallersTransaction:
    """The transaction of a SQLAlchemy Session or Connection. `tempus.aio` has a subclass for async ones."""

    def __init__(self, connection: Any, session: Any) -> None:
        self.connection = connection
        self._session = session  # None for a bare connection

    def look(self, function: Callable[[Connection], T]) -> T:
        """Call a function with the SQLAlchemy Connection itself."""
        return function(self.connection)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undo the block's statements if it raises, since the caller may catch that and commit."""
        run = self.connection.exec_driver_sql
        run("SAVEPOINT tempus_write")
        try:
            yield
        except Exception:
            with suppress(SQLAlchemyError):  # the whole transaction is gone
                run("ROLLBACK TO SAVEPOINT tempus_write")
                run("RELEASE SAVEPOINT tempus_write")
            raise
        run("RELEASE SAVEPOINT tempus_write")

    def on_commit(self, callback: Callable[[], object]) -> None:
        """Call back once the session commits, and not if it rolls back."""
        session = self._session
        if session is None:
            return  # a Connection has no event for after its commit, so beat finds the change by polling
        if _UNANNOUNCED not in session.info:
            session.info[_UNANNOUNCED] = []
            event.listen(session, "after_commit", _after_commit)
            event.listen(session, "after_soft_rollback", _after_rollback)
        session.info[_UNANNOUNCED].append((session.get_nested_transaction(), callback))


def _transaction_of(session: Any) -> CallersTransaction:
    if isinstance(session, CallersTransaction):
        return session
    if isinstance(session, Connection):
        return CallersTransaction(session, None)
    if hasattr(session, "session_factory"):  # a scoped_session
        session = session()
    if hasattr(session, "run_sync"):
        raise InvalidInput("An async session goes with `tempus.aio`, as in `await tempus.aio.submit(...)`.")
    if not hasattr(session, "get_nested_transaction"):
        raise InvalidInput(
            f"session= takes a SQLAlchemy Session or Connection, not {type(session).__name__}."
        )
    return CallersTransaction(session.connection(), session)


def _in_session(store: Store, session: Any, function: Callable[[Tx], T], is_write: bool) -> T:
    callers = _transaction_of(session)
    # The store's own connections are the last resort: they may all be waiting for this session's locks.
    if (tx := _join(store, callers) if store.id else None) is None:
        store.now()  # makes the tables, and learns the store's id
        if (tx := _join(store, callers)) is None:
            raise InvalidInput(f"The session is on another database than the store, which is {store}.")
    if is_write:
        store_info.lock_if_sqlite(tx)
    # Only SQLite takes a savepoint outside a transaction.
    can_undo = is_write and (store.dialect.shares_one_connection or not callers.look(_is_in_autocommit))
    with callers.savepoint() if can_undo else nullcontext():
        result = tx.call(function)
    if is_write:
        after_commit = tx.after_commit
        callers.on_commit(lambda: store.announce(after_commit))
    return result


def _is_in_autocommit(connection: Connection) -> bool:
    return connection.dialect.detect_autocommit_setting(connection.connection)


def _join(store: Store, callers: CallersTransaction) -> Tx | None:
    """Return a `Tx` on the caller's connection, or None if that is not to the store's database."""
    tx = store.tx(callers.connection)
    tx.options = store.settings.engine_options.get("execution_options", {})
    # A query that failed would spoil the caller's transaction, so its database and table come first.
    if not isinstance(store.dialect, DIALECTS.get(callers.connection.dialect.name, ())):
        return None
    schema = tx.options.get("schema_translate_map", {}).get(None)
    if not callers.look(lambda connection: inspect(connection).has_table(tx.tables.state.name, schema)):
        return None
    c, asked = tx.tables.state.c, time.monotonic()
    # SQLite's clock is this machine's, through a function that only our own connections have.
    clock = literal(time.time()) if store.dialect.shares_one_connection else store.dialect.clock()
    row = tx.first(select(clock.label("now"), c.clock_offset, c.store_id, c.oldest_reader))
    if row is None or row.store_id != store.id:
        return None
    migrate.check_readable(row.oldest_reader)
    store.clock.sample(asked, time.monotonic(), float(row.now), float(row.clock_offset))
    tx.now = store.clock.now()
    return tx


def _after_commit(session: Any) -> None:
    if not session.in_nested_transaction():
        waiting, session.info[_UNANNOUNCED] = session.info[_UNANNOUNCED], []
        for _, callback in waiting:
            callback()


def _after_rollback(session: Any, rolled_back: Any) -> None:
    def is_undone(transaction: Any) -> bool:
        while transaction is not None and transaction is not rolled_back:
            transaction = transaction.parent
        return transaction is not None or not rolled_back.nested

    session.info[_UNANNOUNCED] = [item for item in session.info[_UNANNOUNCED] if not is_undone(item[0])]
