"""Writes that wait for Django's commit, because the store is not in the database of the open transaction.

The caller needs an answer now: the saved job, a run's id or an error. So each write is first made and rolled
back. When it is made for good, its runs get the same ids.
"""

from __future__ import annotations

import random
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar, cast

from celery_tempus.db.outer_transaction import apart
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Tx
from celery_tempus.errors import StoreError, TempusError
from celery_tempus.model.text import as_uuid

T = TypeVar("T")

_RECENT = 10


class _RolledBack(Exception):
    """Ends a trial, and carries its result."""


class _Write:
    def __init__(self, store: Store, function: Callable[[Tx], Any]) -> None:
        self.store = store
        self._function = function
        self._seed = uuid.uuid4().int
        self._context = copy_context()  # says whom the audit trail is to name

    def apply(self, tx: Tx) -> Any:
        numbers = random.Random(self._seed)
        tx.new_id = lambda: as_uuid(numbers.randbytes(16))
        return tx.call(self._function)

    def commit(self) -> None:
        self._context.run(self.store.write_confirmed, self.apply)


def write_on_commit(store: Store, database: Any, function: Callable[[Tx], T]) -> T:
    """Return what the write would answer now, and make it when Django's `database` has committed."""
    write = _Write(store, function)
    # Django's own list, from which it drops what a savepoint's rollback has undone.
    owners = (getattr(callback, "__self__", None) for _, callback, _ in database.run_on_commit)
    earlier = [owner for owner in owners if isinstance(owner, _Write) and owner.store is store]
    try:
        # Repeating every earlier write each time would make a long loop of them quadratic.
        result = _try(write, earlier[-_RECENT:])
    except TempusError as error:
        if len(earlier) <= _RECENT or isinstance(error, StoreError):
            raise
        result = _try(write, earlier)
    database.on_commit(write.commit, robust=True)  # one that fails is logged, and the later ones are made
    return cast(T, result)


def _try(write: _Write, earlier: Sequence[_Write]) -> Any:
    def make_and_roll_back(tx: Tx) -> None:
        for other in earlier:
            with suppress(TempusError):
                other.apply(tx)
        raise _RolledBack(write.apply(tx))

    try:
        with apart():
            write.store.write(make_and_roll_back)
    except _RolledBack as ending:
        return ending.args[0]
