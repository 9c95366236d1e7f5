"""The store of a project's tests. It is in memory, and goes back whenever Django's test database does."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from django.db import connections
from django.test import SimpleTestCase, TestCase

from celery_tempus.db import audit
from celery_tempus.db.django import project
from celery_tempus.db.memory_store import MemoryStore
from celery_tempus.db.outer_transaction import OuterTransaction, apart, is_apart
from celery_tempus.db.transaction import AfterCommit, Tx
from celery_tempus.settings import Settings

T = TypeVar("T")

# Each store, with its snapshots from the start of the TestCase's class and of its test.
_stores: dict[MemoryStore, list[sqlite3.Connection]] = {}


def open_store(settings: Settings) -> MemoryStore:
    """Open the store that stands in for an app's own until the process ends."""
    store = MemoryStore(settings)
    if project.has_our_app():
        store.outer = RewindingTransaction(store)
    if not _stores:
        _after(TestCase, "_enter_atomics", lambda _: _remember())
        _after(TestCase, "_rollback_atomics", lambda *_: _rewind())
        _after(SimpleTestCase, "_post_teardown", lambda test: end_test(type(test)))
    _stores[store] = []
    return store


def end_test(test_class: type | None) -> None:
    """Empty the stores, except after a TestCase, whose class keeps what its `setUpTestData` made."""
    if not (test_class and issubclass(test_class, TestCase)):
        for store in _stores:
            store.restore(None)


def _remember() -> None:
    for store, snapshots in _stores.items():
        snapshots.append(store.snapshot())


def _rewind() -> None:
    for store, snapshots in _stores.items():
        snapshot = snapshots.pop() if snapshots else None  # there is none if the store was opened since
        store.restore(snapshot)
        if snapshot:
            snapshot.close()


def _after(owner: Any, name: str, follow: Callable[..., None]) -> None:
    """Make a method of a class or of one object call `follow` too, with the same arguments."""
    is_class_method = isinstance(vars(owner).get(name), classmethod)
    stock = vars(owner)[name].__func__ if is_class_method else getattr(owner, name)

    @wraps(stock)
    def followed(*args: Any) -> Any:
        try:
            return stock(*args)
        finally:
            follow(*args)

    setattr(owner, name, classmethod(followed) if is_class_method else followed)


class _Snapshots:
    """What the stores held before their first write under each savepoint of one connection."""

    def __init__(self, database: Any) -> None:
        self._taken: list[tuple[set[str], MemoryStore, sqlite3.Connection]] = []
        _after(database, "savepoint_rollback", self._roll_back_to)
        _after(database, "rollback", partial(self._drop_from, 0, restore=True))
        _after(database, "commit", partial(self._drop_from, 0, restore=False))

    def take(self, store: MemoryStore, savepoints: set[str]) -> None:
        if not any(owner is store and savepoints <= covered for covered, owner, _ in self._taken):
            self._taken.append((savepoints, store, store.snapshot()))

    def _roll_back_to(self, savepoint: str) -> None:
        under_it = [position for position, (covered, *_) in enumerate(self._taken) if savepoint in covered]
        if under_it:
            self._drop_from(under_it[0], restore=True)

    def _drop_from(self, position: int, restore: bool) -> None:
        while len(self._taken) > position:
            _, store, snapshot = self._taken.pop()
            if restore:
                store.restore(snapshot)
            snapshot.close()


_snapshots: WeakKeyDictionary[Any, _Snapshots] = WeakKeyDictionary()


class RewindingTransaction(OuterTransaction):
    """Makes a store in memory act as if it were in Django's database: a rollback there undoes its writes."""

    def __init__(self, store: MemoryStore) -> None:
        self._store = store
        self._alias = store.settings.django_database

    @property
    def is_open(self) -> bool:
        """The transaction in which a TestCase wraps its tests does not count, since the site has none."""
        blocks = [] if is_apart() else connections[self._alias].atomic_blocks
        return bool(blocks) and not blocks[-1]._from_testcase

    def run(self, function: Callable[[Tx], T], is_write: bool) -> T:
        store, database = self._store, connections[self._alias]
        if not is_write:
            with apart():
                return store.read(function)

        def write(tx: Tx) -> tuple[T, AfterCommit]:
            result = tx.call(function)
            audit.record(tx)
            changes, tx.after_commit = tx.after_commit, AfterCommit()  # told only when Django commits
            return result, changes

        if database not in _snapshots:
            _snapshots[database] = _Snapshots(database)
        _snapshots[database].take(store, set(database.savepoint_ids))
        with apart():
            result, changes = store.write(write)
        store.announce(changes)
        return result

    def on_commit(self, callback: Callable[[], None]) -> None:
        if self.is_open:
            connections[self._alias].on_commit(callback)
        else:
            callback()
