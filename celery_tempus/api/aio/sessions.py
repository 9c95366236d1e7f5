"""The transaction of an `AsyncSession` or `AsyncConnection`, for a call that runs on a thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from sqlalchemy import Connection

from celery_tempus.api.aio.threads import Bridge, executor
from celery_tempus.api.sessions import CallersTransaction
from celery_tempus.errors import InvalidInput

T = TypeVar("T")


class _ConnectionOnLoop:
    """Has what `Tx` uses of a Connection. Only the statements themselves are run on the loop."""

    def __init__(self, connection: Any, bridge: Bridge) -> None:
        self.dialect = connection.dialect
        self.is_used = False
        self._connection, self._bridge = connection, bridge

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        self.is_used = True
        return self._bridge.ask(lambda: self._connection.execute(*args, **kwargs))

    def exec_driver_sql(self, statement: str) -> Any:
        return self._bridge.ask(lambda: self._connection.exec_driver_sql(statement))

    def run_sync(self, function: Callable[[Any], Any]) -> Any:
        return self._bridge.ask(lambda: self._connection.run_sync(function))

    async def invalidate(self) -> None:
        await self._connection.invalidate()


class AsyncTransaction(CallersTransaction):
    connection: _ConnectionOnLoop

    @classmethod
    async def of(cls, session: Any, bridge: Bridge) -> AsyncTransaction:
        if hasattr(session, "session_factory") and not hasattr(session, "run_sync"):  # a scoped session
            session = session()
        if hasattr(session, "sync_session"):
            return cls(_ConnectionOnLoop(await session.connection(), bridge), session.sync_session)
        if hasattr(session, "sync_connection"):
            return cls(_ConnectionOnLoop(session, bridge), None)
        raise InvalidInput(
            "In `tempus.aio`, session= takes a SQLAlchemy AsyncSession or AsyncConnection, "
            f"not {type(session).__name__}."
        )

    def look(self, function: Callable[[Connection], T]) -> T:
        return cast(T, self.connection.run_sync(function))

    def on_commit(self, callback: Callable[[], object]) -> None:
        super().on_commit(lambda: executor(True).submit(callback))  # the commit is made on the loop

    async def abandon(self) -> None:
        """Keep half a write from being committed, as SQLAlchemy does when a statement is cancelled."""
        if self.connection.is_used:
            await self.connection.invalidate()
