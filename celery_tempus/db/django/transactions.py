"""Makes the store's calls a part of Django's open transaction."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from django.db import Error, ProgrammingError, connections, transaction
from sqlalchemy import exc

from celery_tempus.db import audit, commit_markers, store_info
from celery_tempus.db.django import waiting_writes
from celery_tempus.db.django.borrowing import Borrower
from celery_tempus.db.django.databases import driver_of
from celery_tempus.db.outer_transaction import OuterTransaction, apart, is_apart
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Tx
from celery_tempus.errors import StoreError, StoreUnavailable
from celery_tempus.model.text import describe_error

T = TypeVar("T")

_TRIES = 3


class DjangoTransaction(OuterTransaction):
    """A store in one of Django's databases is written over Django's connection, in a savepoint.

    With a store elsewhere, writes wait for the commit of the database in `tempus_django_database`.
    """

    def __init__(self, store: Store, is_in_djangos_database: bool) -> None:
        self._store = store
        self._alias = store.settings.django_database
        self._borrower = Borrower(self._alias) if is_in_djangos_database else None
        self._is_located = is_in_djangos_database

    @property
    def is_open(self) -> bool:
        if is_apart():
            return False
        if not self._is_located:
            if not any(map(_is_in_transaction, connections.all(initialized_only=True))):
                return False
            self._locate()
        database = connections[self._alias]
        return _is_in_transaction(database) if self._borrower else bool(database.in_atomic_block)

    def run(self, function: Callable[[Tx], T], is_write: bool) -> T:
        if self._borrower:
            return self._join(self._borrower, function, is_write)
        if is_write:
            return waiting_writes.write_on_commit(self._store, connections[self._alias], function)
        with apart():
            return self._store.read(function)

    def on_commit(self, callback: Callable[[], None]) -> None:
        if not self.is_open:
            callback()
        elif connections[self._alias].in_atomic_block:
            # In a function, since Django's log of a failure needs a name, which a partial lacks.
            transaction.on_commit(lambda: callback(), self._alias, robust=True)
        # Django tells nobody of a commit by hand. Beat finds the change by polling.

    def _join(self, borrower: Borrower, function: Callable[[Tx], T], is_write: bool) -> T:
        store, database = self._store, connections[self._alias]
        database.validate_no_broken_transaction()
        store.refresh()
        if database.vendor == "sqlite" and not database.connection.in_transaction:
            database.connection.execute("BEGIN")  # or releasing the savepoint would commit
        tries_left = _TRIES
        while True:
            tries_left -= 1
            try:
                with transaction.atomic(self._alias), borrower.connect() as connection:
                    tx = store.tx(connection)
                    tx.options = store.settings.engine_options.get("execution_options", {})
                    if is_write:
                        store_info.lock_if_sqlite(tx)
                    result = tx.call(function)
                    if is_write:
                        audit.record(tx)
            except (exc.DBAPIError, Error) as error:
                # Only a lost race for a key is tried again. A deadlock is the whole transaction's to repeat.
                if tries_left and isinstance(error, exc.IntegrityError):
                    continue
                raise self._failure(error) from None
            store.announce(tx.after_commit)
            return result

    def _failure(self, error: Exception) -> StoreError:
        cause = describe_error(getattr(error, "orig", None) or error).splitlines()[0]
        is_refusal = isinstance(error, (exc.DataError, exc.IntegrityError, exc.ProgrammingError))
        return (StoreError if is_refusal else StoreUnavailable)(
            f"A statement failed in the transaction of Django's database {self._alias!r}: {cause}"
        )

    def _locate(self) -> None:
        """Find out whether the store, which has a URL or file of its own, is in one of Django's databases."""
        for alias in dict.fromkeys([self._alias, *connections]):
            if self._has_the_store(alias):
                self._alias, self._borrower = alias, Borrower(alias)
                break
        self._is_located = True

    def _has_the_store(self, alias: str) -> bool:
        store, database = self._store, connections[alias]
        url, name = store.connections.url, database.settings_dict["NAME"]
        if not driver_of(database) or database.vendor != url.get_backend_name().replace("mariadb", "mysql"):
            return False
        if database.vendor == "sqlite":
            file = store.connections.file
            return file is not None and file.resolve() == Path(name).resolve()
        if alias != self._alias and name != url.database:
            return False
        # Names cannot tell, and a restored copy has the store's id. A row that was only just written can.
        with apart():
            mark = store.write(commit_markers.mark)
        schema = store.settings.engine_options.get("execution_options", {}).get("schema_translate_map", {})
        table = store.tables.commits.name
        quoted = ".".join(map(database.ops.quote_name, filter(None, (schema.get(None), table))))
        try:
            # A new connection, since the open transaction may not see the row.
            with closing(connections.create_connection(alias)) as fresh, fresh.cursor() as cursor:
                cursor.execute(f"SELECT 1 FROM {quoted} WHERE id = %s", [mark])
                return cursor.fetchone() is not None
        except ProgrammingError:  # it has no such table
            return False
        except Error as error:
            raise self._failure(error) from None


def _is_in_transaction(database: Any) -> bool:
    is_managed_by_hand = database.settings_dict["AUTOCOMMIT"] and not database.autocommit
    return bool(database.in_atomic_block or (database.connection is not None and is_managed_by_hand))
