"""Every write of a caller passes `write`, which joins the caller's transaction if there is one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, event, inspect

from celery_tempus.db import store_info
from celery_tempus.db.pacing import paced_chunks
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import AfterCommit, Tx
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


def _in_session(store: Store, session: Any, function: Callable[[Tx], T], is_write: bool) -> T:
    if hasattr(session, "session_factory"):  # a scoped_session
        session = session()
    if hasattr(session, "run_sync"):
        raise InvalidInput(
            "session= takes a synchronous session. From an async one, call this inside `run_sync`."
        )
    if not isinstance(session, Connection) and not hasattr(session, "get_nested_transaction"):
        raise InvalidInput(
            f"session= takes a SQLAlchemy Session or Connection, not {type(session).__name__}."
        )
    connection = session if isinstance(session, Connection) else session.connection()
    store.now()  # brings the tables, the store's id and its clock up to date
    tx = store.tx(connection)
    tx.options = store.settings.engine_options.get("execution_options", {})
    if not _is_same_store(store, tx):
        raise InvalidInput(f"The session is on another database than the store, which is {store}.")
    if is_write:
        store_info.lock_if_sqlite(tx)
    result = function(tx)
    # A Connection has no event for after its commit, so there the replicas find the change by polling.
    if is_write and not isinstance(session, Connection):
        _announce_after_commit(store, session, tx.after_commit)
    return result


def _is_same_store(store: Store, tx: Tx) -> bool:
    # A query that failed would spoil the caller's transaction, so the table is looked for first.
    schema = tx.options.get("schema_translate_map", {}).get(None)
    return (
        inspect(tx.connection).has_table(tx.tables.state.name, schema)
        and store_info.read(tx).store_id == store.id
    )


def _announce_after_commit(store: Store, session: Any, after_commit: AfterCommit) -> None:
    """Tell the beats of a change once the session commits, and not if it rolls back."""
    if _UNANNOUNCED not in session.info:
        session.info[_UNANNOUNCED] = []
        event.listen(session, "after_commit", _after_commit)
        event.listen(session, "after_soft_rollback", _after_rollback)
    session.info[_UNANNOUNCED].append((session.get_nested_transaction(), store, after_commit))


def _after_commit(session: Any) -> None:
    if not session.in_nested_transaction():
        waiting, session.info[_UNANNOUNCED] = session.info[_UNANNOUNCED], []
        for _, store, after_commit in waiting:
            store.announce(after_commit)


def _after_rollback(session: Any, rolled_back: Any) -> None:
    def is_undone(transaction: Any) -> bool:
        while transaction is not None and transaction is not rolled_back:
            transaction = transaction.parent
        return transaction is not None or not rolled_back.nested

    session.info[_UNANNOUNCED] = [item for item in session.info[_UNANNOUNCED] if not is_undone(item[0])]
