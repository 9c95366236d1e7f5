"""Runs a blocking call on a thread, while the task that awaits it does what only the loop can do."""

from __future__ import annotations

import asyncio
import contextvars
import os
import sys
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_SHARED = 8  # a few more than the store has connections
_ITEMS_PER_FETCH = 500


@cache
def executor(may_queue: bool) -> ThreadPoolExecutor:
    """Return the threads for calls that may wait for one, or for those that must not.

    A call in the caller's transaction must not: all the shared threads may be waiting for its locks.
    """
    return ThreadPoolExecutor(_SHARED if may_queue else sys.maxsize, "tempus-aio")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=executor.cache_clear)


def on_thread(function: Callable[[], T], may_queue: bool = True) -> asyncio.Future[T]:
    """Call a function on a thread, with the caller's context variables."""
    context = contextvars.copy_context()
    return asyncio.get_running_loop().run_in_executor(executor(may_queue), context.run, function)


class Abandoned(Exception):
    """Ends a call whose task was cancelled."""


class Bridge:
    """Lets one call's thread have things awaited by the calling task, which owns the session or iterator."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._requests: asyncio.Queue[tuple[Callable[[], Awaitable[Any]], Future[Any]] | None] = (
            asyncio.Queue()
        )
        self._lock = threading.Lock()
        self._unanswered: set[Future[Any]] | None = set()  # None once the task has left

    async def run(self, function: Callable[[], T]) -> T:
        """Call the function on a thread, and await what it asks for until it returns."""
        call = on_thread(function, may_queue=False)
        call.add_done_callback(lambda _: self._requests.put_nowait(None))
        try:
            while request := await self._requests.get():
                start, answer = request
                try:
                    answer.set_result(await start())
                except Exception as error:
                    answer.set_exception(error)
            return call.result()
        finally:
            if not call.cancel():
                call.exception()  # or asyncio would log it as lost
            self._leave()

    def ask(self, start: Callable[[], Awaitable[T]]) -> T:
        """From the thread: have the task await this, and return the result."""
        answer: Future[T] = Future()
        with self._lock:
            if (unanswered := self._unanswered) is None:
                raise Abandoned
            unanswered.add(answer)
            self._loop.call_soon_threadsafe(self._requests.put_nowait, (start, answer))
        try:
            return answer.result()
        finally:
            with self._lock:
                unanswered.discard(answer)

    def iterate(self, items: AsyncIterable[T]) -> Iterator[T]:
        """From the thread: yield the items of an async iterable."""
        iterator = aiter(items)

        async def fetch() -> list[T]:
            fetched: list[T] = []
            with suppress(StopAsyncIteration):
                while len(fetched) < _ITEMS_PER_FETCH:
                    fetched.append(await anext(iterator))
            return fetched

        while fetched := self.ask(fetch):
            yield from fetched

    def _leave(self) -> None:
        with self._lock:
            unanswered, self._unanswered = self._unanswered or set(), None
            for answer in unanswered:
                if not answer.done():
                    answer.set_exception(Abandoned())
