"""What a store function works with, and what it tells the world once it has committed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, CursorResult, Executable, Table

from celery_tempus.db import bulk
from celery_tempus.db.clock import Clock
from celery_tempus.db.dialects import Dialect
from celery_tempus.db.tables import Tables
from celery_tempus.model.text import new_uuid

T = TypeVar("T")
Row = Any  # SQLAlchemy's Row, whose columns are attributes

_MOST_PER_STATEMENT = 1000
LAST_STEPS: list[Callable[[Tx], None]] = []  # `context` fills it, since this layer knows no engine


class AuditEntry(NamedTuple):
    """One action for the audit trail."""

    action: str
    job: str | None
    run_id: str | None = None
    detail: str | None = None


@dataclass(slots=True)
class AfterCommit:
    """What a transaction has changed. `Store.listeners` get it once it has committed."""

    jobs: list[tuple[str, str]] = field(default_factory=list)  # (name, change)
    runs: list[tuple[str, str]] = field(default_factory=list)  # (id, state or "retrying")
    for_result_backend: list[str] = field(default_factory=list)  # runs whose outcome it has yet to be told
    audit_entries: list[AuditEntry] = field(
        default_factory=list
    )  # recorded if a person or a key asked for them
    has_work: bool = False  # a run is waiting for dispatch
    notices: list[str] = field(default_factory=list)  # "reload", "resign" or "workflow", for the replicas


@dataclass(slots=True)
class Tx:
    """The first argument of every function that `Store` runs: a connection, the tables and the time."""

    connection: Connection
    tables: Tables
    dialect: Dialect
    clock: Clock
    now: datetime  # when it began
    grace: timedelta
    after_commit: AfterCommit = field(default_factory=AfterCommit)
    options: Mapping[str, Any] = field(default_factory=dict)  # for a connection that is not ours
    new_id: Callable[[], str] = new_uuid  # for a run; a write that is tried and then made gives the same
    workflows: set[str] = field(default_factory=set)  # those that it has changed, and has yet to move on

    def call(self, function: Callable[[Tx], T]) -> T:
        """Call a store function, and then do what must follow it in the same transaction."""
        result = function(self)
        for last_step in LAST_STEPS:
            last_step(self)
        return result

    def execute(self, statement: Executable, parameters: Any = None) -> CursorResult[Any]:
        return self.connection.execute(statement, parameters, execution_options=self.options)

    def all(self, statement: Executable, parameters: Any = None) -> Sequence[Row]:
        return self.execute(statement, parameters).all()

    def first(self, statement: Executable, parameters: Any = None) -> Row | None:
        return self.execute(statement, parameters).first()

    def scalar(self, statement: Executable, parameters: Any = None) -> Any:
        return self.execute(statement, parameters).scalar()

    def column(self, statement: Executable, parameters: Any = None) -> list[Any]:
        return list(self.execute(statement, parameters).scalars())

    def insert(self, table: Table, rows: Sequence[dict[str, Any]], *, skip_duplicates: bool = False) -> None:
        """Insert many rows, which must all have the same keys."""
        if len(rows) == 1:
            given = {name: value for name, value in rows[0].items() if value is not None}
            self.execute(bulk.insertion_of_one(self.dialect, table, skip_duplicates), given)
            return
        for chunk in chunks(rows):
            statement = bulk.insertion(self.dialect, table, tuple(chunk[0]), skip_duplicates)
            self.execute(statement, bulk.insertion_parameters(self.dialect, chunk))

    def update_each(
        self, table: Table, rows: Sequence[dict[str, Any]], values: bulk.Values | None = None
    ) -> None:
        """Give each row its own values, found by its primary key. The rows must all have the same keys."""
        for chunk in chunks(rows):
            statement = bulk.update(self.dialect, table, tuple(chunk[0]), values)
            self.execute(statement, bulk.update_parameters(self.dialect, chunk))


def chunks(items: Iterable[T], size: int = _MOST_PER_STATEMENT) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
