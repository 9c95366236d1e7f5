"""The threads on which the console talks to the database, so that Flower's own never wait for it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Generic, TypeVar

from celery import Celery

from celery_tempus.context import Context
from celery_tempus.errors import StoreUnavailable

T = TypeVar("T")

_QUICK = 0.05
_MAX_WAITING = 64
_MAX_REMEMBERED = 200


class CachedQuery(Generic[T]):
    """The latest answer to a slow question, which is asked again on a thread of its own."""

    def __init__(self, threads: ThreadPoolExecutor, rest_factor: float = 0) -> None:
        self._rest_factor = rest_factor  # a slow answer is kept for this many times as long as it took
        self.value: T | None = None
        self._threads = threads
        self._asking: Future[None] | None = None
        self._asked_at = self._rests_until = float("-inf")

    def refresh(self, ask: Callable[[], T]) -> Future[None]:
        def remember() -> None:
            self.value = ask()
            took = time.monotonic() - self._asked_at
            self._rests_until = time.monotonic() + (self._rest_factor * took if took > _QUICK else 0)

        if self._asking is None or (self._asking.done() and time.monotonic() >= self._rests_until):
            self._asked_at = time.monotonic()
            self._asking = self._threads.submit(remember)
        return self._asking

    def time_left(self, max_wait: float) -> float:
        """Counted from the asking, so that a question which hangs delays only the first requests."""
        return max(self._asked_at + max_wait - time.monotonic(), 0)


class DatabaseExecutor:
    def __init__(self, app: Celery) -> None:
        self.context = Context.of(app)
        # With the two below, as many as the store has connections.
        self._requests = ThreadPoolExecutor(3, "tempus-console", initializer=app.set_current)
        self._charts = ThreadPoolExecutor(1, "tempus-charts")
        self.administrators: CachedQuery[set[str]] = CachedQuery(ThreadPoolExecutor(1, "tempus-guard"))
        self._remembered: dict[Hashable, CachedQuery[Any]] = {}
        self._waiting = 0

    @classmethod
    def of(cls, flower: Any) -> DatabaseExecutor:
        if "tempus_executor" not in flower.settings:
            flower.settings["tempus_executor"] = cls(flower.capp)
        executor: DatabaseExecutor = flower.settings["tempus_executor"]
        return executor

    async def run(self, work: Callable[[], T], timeout: float | None) -> T:
        if self._waiting >= _MAX_WAITING:
            raise StoreUnavailable("Too many requests are waiting for the database.")
        self._waiting += 1
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._requests.submit(work)), timeout)
        except asyncio.TimeoutError:
            raise StoreUnavailable(f"The database did not answer within {timeout} s.") from None
        finally:
            self._waiting -= 1

    def cached(self, key: Hashable, ask: Callable[[], T], max_wait: float) -> T | None:
        """A fresh answer if it comes soon, and otherwise the last one, if any."""
        if len(self._remembered) > _MAX_REMEMBERED:
            self._remembered = {}
        remembered = self._remembered.setdefault(key, CachedQuery(self._charts, rest_factor=30))
        asking = remembered.refresh(ask)
        wait([asking], remembered.time_left(max_wait))
        return remembered.value
