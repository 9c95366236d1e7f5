"""Points an app away from its real services, and makes its waits move the clock. Undone by an ExitStack."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from celery import Celery, states
from celery.backends.base import DisabledBackend
from celery.backends.cache import CacheBackend
from celery.exceptions import TimeoutError as CeleryTimeout

from celery_tempus.api.aio.front import AsyncHandle
from celery_tempus.api.aio.threads import on_thread
from celery_tempus.api.handle import Handle
from celery_tempus.api.runs import Runs
from celery_tempus.celery_hooks.sandboxing import replace, use_backend
from celery_tempus.context import Context
from celery_tempus.db.clock import Clock
from celery_tempus.model.run import UNFINISHED, Run

# Lets time pass until the condition holds, for so many seconds at most. Returns whether it does.
Wait = Callable[[Callable[[], bool], float | None], bool]


def use_clock(stack: ExitStack, app: Celery, clock: Clock) -> None:
    replace(stack, app, now=lambda: clock.now().astimezone(app.timezone))


def use_memory_backend(stack: ExitStack, app: Celery, wait: Wait) -> None:
    backend = _MemoryBackend(app, wait)

    def get_backend() -> Any:
        # An app without a result backend stays without, so that a test fails where production would.
        return backend if app.backend_cls or app.conf.result_backend else DisabledBackend(app)

    use_backend(stack, app, backend, get_backend)


class _MemoryBackend(CacheBackend):  # type: ignore[misc]
    supports_native_join = False  # so that a group's results are awaited through `wait_for` too

    def __init__(self, app: Celery, wait: Wait) -> None:
        super().__init__(app, backend="memory://")
        self.client.cache = type(self.client.cache)()  # Celery's is shared by the whole process
        self._wait = wait

    def wait_for(self, task_id: str, timeout: float | None = None, **options: Any) -> Any:
        if not self._wait(lambda: self.get_state(task_id) in states.READY_STATES, timeout):
            raise CeleryTimeout(f"Task {task_id} has no result yet.")
        return super().wait_for(task_id, timeout, **options)


def hurry_handles(stack: ExitStack, context: Context, wait: Wait) -> None:
    stock = Handle._await_ending

    def await_ending(handle: Handle, timeout: float | None) -> Run:
        def has_ended() -> bool:
            run = Runs(context).get(handle.id)
            return run is None or run.state not in UNFINISHED

        if handle._runs._context is not context:
            return stock(handle, timeout)
        if not wait(has_ended, timeout):
            raise TimeoutError(f"Run {handle.id} did not end in time: {Runs(context).get(handle.id)}")
        return stock(handle, 0)

    stock_async, one_at_a_time = AsyncHandle._await_ending, threading.Lock()

    async def await_async_ending(handle: AsyncHandle, timeout: float | None) -> Run:
        def take_turn() -> Run:
            with one_at_a_time:
                return await_ending(handle._target, timeout)

        if handle._context is not context:
            return await stock_async(handle, timeout)
        # Not on the loop nor a shared thread, since a task's body may start a loop and call `tempus.aio`.
        return await on_thread(take_turn, may_queue=False)

    stack.enter_context(patch.object(Handle, "_await_ending", await_ending))
    stack.enter_context(patch.object(AsyncHandle, "_await_ending", await_async_ending))
