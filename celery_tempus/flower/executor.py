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
_MAX_CACHED = 200


class CachedQuery(Generic[T]):
    """Keeps the latest result of a slow query, and refreshes it on another thread."""

    def __init__(self, threads: ThreadPoolExecutor, keep_factor: float = 0) -> None:
        self._keep_factor = keep_factor  # a slow answer is kept for this many times as long as it took
        self.value: T | None = None
        self._threads = threads
        self._future: Future[None] | None = None
        self._started_at = self._fresh_until = float("-inf")

    def refresh(self, query: Callable[[], T]) -> Future[None]:
        """Start the query, unless it is running or ran too recently."""

        def run_query() -> None:
            self.value = query()
            took = time.monotonic() - self._started_at
            self._fresh_until = time.monotonic() + (self._keep_factor * took if took > _QUICK else 0)

        if self._future is None or (self._future.done() and time.monotonic() >= self._fresh_until):
            self._started_at = time.monotonic()
            self._future = self._threads.submit(run_query)
        return self._future

    def time_left(self, max_wait: float) -> float:
        """Return how long to wait, counted from the query's start, so a hung one delays few requests."""
        return max(self._started_at + max_wait - time.monotonic(), 0)


class DatabaseExecutor:
    """The thread pools of one Flower, with a bound on the requests that wait for them."""

    def __init__(self, app: Celery) -> None:
        self.context = Context.of(app)
        # With the two below, as many as the store has connections.
        self._requests = ThreadPoolExecutor(3, "tempus-console", initializer=app.set_current)
        self._charts = ThreadPoolExecutor(1, "tempus-charts")
        self.administrators: CachedQuery[set[str]] = CachedQuery(ThreadPoolExecutor(1, "tempus-guard"))
        self._cache: dict[Hashable, CachedQuery[Any]] = {}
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

    def cached(self, key: Hashable, query: Callable[[], T], max_wait: float) -> T | None:
        """Return a fresh result if it comes within `max_wait`, and otherwise the last one, if any."""
        if len(self._cache) > _MAX_CACHED:
            self._cache = {}
        cached = self._cache.setdefault(key, CachedQuery(self._charts, keep_factor=30))
        future = cached.refresh(query)
        wait([future], cached.time_left(max_wait))
        return cached.value
