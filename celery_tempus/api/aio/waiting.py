"""Waits for any number of runs to end, with one query for all of them."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from celery_tempus.api.aio.threads import on_thread
from celery_tempus.api.handle import no_such_run, timed_out, why_unfinished
from celery_tempus.context import Context
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.runs import runs
from celery_tempus.errors import StoreUnavailable
from celery_tempus.model.run import Run
from celery_tempus.queries import run_search

_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 0.5
_FIRST_LOOK_WITHIN = 2.0  # however short the timeout, a run that has ended is to be found so


@dataclass(slots=True, eq=False)
class _Waiter:
    run_id: str
    ended: asyncio.Future[Run]
    is_looked_at: asyncio.Future[None]
    status: str = "The database has not answered."


@dataclass(slots=True)
class _Poller:
    """The waiters of one app on one loop. Its task runs for as long as there are any."""

    waiters: set[_Waiter] = field(default_factory=set)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)  # a waiter has come
    task: asyncio.Task[None] | None = None


_pollers: dict[tuple[asyncio.AbstractEventLoop, Context], _Poller] = {}


async def wait_for_end(context: Context, run_id: str, timeout: float | None) -> Run:
    """Wait until a run has ended, also through an outage of the store. Raises TimeoutError."""
    loop = asyncio.get_running_loop()
    waiter = _Waiter(run_id, loop.create_future(), loop.create_future())
    poller = _pollers.setdefault((loop, context), _Poller())
    poller.waiters.add(waiter)
    poller.has_news.set()
    if poller.task is None:
        # It serves everyone, so it takes over nothing from the first caller's context.
        poller.task = contextvars.Context().run(loop.create_task, _poll(context, poller))
    try:
        await asyncio.wait([waiter.ended], timeout=timeout)
        if timeout is not None and timeout < _FIRST_LOOK_WITHIN:
            await asyncio.wait([waiter.is_looked_at], timeout=_FIRST_LOOK_WITHIN - timeout)
        if not waiter.ended.done():
            raise timed_out(run_id, timeout, waiter.status)
        return waiter.ended.result()
    finally:
        poller.waiters.discard(waiter)
        if not poller.waiters:
            del _pollers[loop, context]
            poller.task.cancel()


async def _poll(context: Context, poller: _Poller) -> None:
    pause = _SHORTEST_PAUSE
    while poller.waiters:
        poller.has_news.clear()
        began = time.monotonic()
        await _look(context, [waiter for waiter in poller.waiters if not waiter.ended.done()])
        # However many come, it is idle for at least half of the time.
        await asyncio.sleep(min(max(_SHORTEST_PAUSE, time.monotonic() - began), _LONGEST_PAUSE))
        try:
            await asyncio.wait_for(poller.has_news.wait(), pause - _SHORTEST_PAUSE)
            pause = _SHORTEST_PAUSE
        except asyncio.TimeoutError:
            pause = min(pause * 1.5, _LONGEST_PAUSE)


async def _look(context: Context, waiters: Collection[_Waiter]) -> None:
    """Tell each waiter how its run stands."""
    ids = {waiter.run_id for waiter in waiters}
    found: dict[str, Run | str | Exception]
    try:
        found = await on_thread(lambda: context.store.read(_read, ids), may_queue=False)
    except Exception as error:
        found = dict.fromkeys(ids, str(error) if isinstance(error, StoreUnavailable) else error)
    for waiter in waiters:
        news = found.get(waiter.run_id) or no_such_run(waiter.run_id)
        if isinstance(news, str):
            waiter.status = news
        elif isinstance(news, Run):
            waiter.ended.set_result(news)
        else:
            waiter.ended.set_exception(news)
            waiter.ended.exception()  # its task may have left, and asyncio would log it as lost
        if not waiter.is_looked_at.done():
            waiter.is_looked_at.set_result(None)


def _read(tx: Tx, ids: Collection[str]) -> dict[str, Run | str | Exception]:
    """Return each run that has ended, and for each other one what it is still at."""
    statuses = {row.id: why_unfinished(row) for row in run_search.states_of(tx, ids)}
    ended = runs.get_many(tx, [run_id for run_id, status in statuses.items() if status is None])
    return {
        **{run_id: status for run_id, status in statuses.items() if status},
        **{run.id: why_unfinished(run) or run for run in ended},
    }
