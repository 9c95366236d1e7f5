"""Turns the client's methods into coroutines. None is listed here, so a new one appears by itself."""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from datetime import timedelta
from functools import wraps
from itertools import islice
from typing import Any

from celery_tempus.api.aio import django_thread, waiting
from celery_tempus.api.aio.sessions import AsyncTransaction
from celery_tempus.api.aio.threads import Bridge, on_thread
from celery_tempus.api.bulk_submitting import Handles
from celery_tempus.api.handle import Handle, inside_transaction, result_of, seconds_of
from celery_tempus.celery_hooks.tasks import with_current_task
from celery_tempus.context import Context
from celery_tempus.db.store import Store
from celery_tempus.model.run import Run

_ITEMS_PER_FETCH = 500


class AsyncFront:
    """Stands for the client, or a part of it such as `tempus.jobs`. Each of its methods is a coroutine."""

    def __init__(self, context: Context, target: Any) -> None:
        self._context, self._target = context, target

    def __repr__(self) -> str:
        return f"<async {self._target!r}>"

    def __dir__(self) -> Iterable[str]:
        return [name for name in dir(self._target) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "aio":
            raise AttributeError(name)
        value = getattr(self._target, name)
        if isinstance(value, Store) or type(value).__module__.startswith("celery_tempus.api."):
            return (_AsyncCollection if isinstance(value, Iterable) else AsyncFront)(self._context, value)
        return self._as_coroutine(value) if inspect.ismethod(value) or inspect.isfunction(value) else value

    def _as_coroutine(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        async def call(*args: Any, **kwargs: Any) -> Any:
            return self._for_the_loop(
                await _call(self._context, method, inspect.signature(method).bind(*args, **kwargs))
            )

        return call

    def _for_the_loop(self, result: Any) -> Any:
        """Put async handles in place of the handles in a result."""
        if isinstance(result, Handle):
            return AsyncHandle(self._context, result)
        if isinstance(result, Handles):
            return _AsyncHandles(self._context, result)
        if isinstance(result, list) and result and isinstance(result[0], Handle):
            result = copy.copy(result)  # keeps its class, and what `dlq.replay` says was refused
            result[:] = map(self._for_the_loop, result[:])
        return result


async def _call(context: Context, method: Callable[..., Any], bound: inspect.BoundArguments) -> Any:
    """Call the method on a thread. The calling task serves it an async session, or an async iterable."""
    call = with_current_task(lambda: method(*bound.args, **bound.kwargs))
    session = bound.arguments.get("session")
    streams = {name: value for name, value in bound.arguments.items() if isinstance(value, AsyncIterable)}
    if session is None and await django_thread.is_in_transaction(context):
        # Read first, since an iterable of Django's rows needs that thread too.
        for name, items in streams.items():
            bound.arguments[name] = [item async for item in items]
        return await django_thread.run(call)
    if session is None and not streams:
        return await on_thread(call)
    bridge = Bridge()
    bound.arguments.update({name: bridge.iterate(items) for name, items in streams.items()})
    if session is None:
        return await bridge.run(call)
    bound.arguments["session"] = transaction = await AsyncTransaction.of(session, bridge)
    try:
        return await bridge.run(call)
    except asyncio.CancelledError:
        await transaction.abandon()
        raise


class _AsyncCollection(AsyncFront):
    async def __aiter__(self) -> AsyncIterator[Any]:
        items = await on_thread(lambda: iter(self._target))
        while page := await on_thread(lambda: [*islice(items, _ITEMS_PER_FETCH)]):
            for item in page:
                yield item


class AsyncHandle(AsyncFront):
    """A run's id, with coroutines to wait for it or cancel it."""

    async def wait(self, timeout: float | timedelta | str | None = None) -> Any:
        """Return the run's result. Raises RunFailed if it ends otherwise, or TimeoutError if it goes on."""
        if await django_thread.is_in_transaction(self._context):
            raise inside_transaction(self.id)
        return result_of(await self._await_ending(seconds_of(timeout)))

    async def _await_ending(self, timeout: float | None) -> Run:
        return await waiting.wait_for_end(self._context, self.id, timeout)


class _AsyncHandles(Sequence[Any]):
    def __init__(self, context: Context, handles: Handles) -> None:
        self._context, self._handles = context, handles

    def __repr__(self) -> str:
        return repr(self._handles)

    def __len__(self) -> int:
        return len(self._handles)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return _AsyncHandles(self._context, self._handles[index])
        return AsyncHandle(self._context, self._handles[index])
