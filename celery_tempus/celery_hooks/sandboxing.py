"""Replaces the private state in which an app keeps its broker and result backend, for one test.

Settings would not do: the environment beats them, and a pool that is already open ignores them.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from celery import Celery, Task, _state
from celery.app import trace
from kombu import Connection
from kombu.pools import ProducerPool
from kombu.transport import memory

_MISSING = object()


def replace(stack: ExitStack, target: Any, **values: Any) -> None:
    """Set the object's own attributes until the stack unwinds."""
    for name, value in values.items():
        restore_later(stack, target, name)
        setattr(target, name, value)


def restore_later(stack: ExitStack, target: Any, name: str) -> None:
    before = vars(target).get(name, _MISSING)

    @stack.callback
    def restore() -> None:
        if before is not _MISSING:
            setattr(target, name, before)
        elif name in vars(target):
            delattr(target, name)


def make_current(stack: ExitStack, app: Celery) -> None:
    """Send `shared_task`s through this app. The public `set_current` and `set_default` cannot be undone."""
    replace(stack, _state._tls, current_app=app)
    replace(stack, _state, default_app=app)


def use_broker(stack: ExitStack, app: Celery, connect: Callable[..., Connection]) -> None:
    pool = connect().Pool()
    stack.callback(pool.force_close_all)
    replace(stack, app, _connection=connect, _pool=pool)
    replace(stack, app.amqp, _producer_pool=ProducerPool(pool))


def use_backend(stack: ExitStack, app: Celery, backend: Any, get_backend: Callable[[], Any]) -> None:
    """`backend` takes the place of the tasks' own, and `get_backend` gives the app's."""
    for task in app.tasks.values():
        if task._backend is not None:
            replace(stack, task, _backend=backend)
    replace(stack, app, _backend_cache=None, _local=threading.local(), _get_backend=get_backend)


def change_setting(stack: ExitStack, app: Celery, name: str, value: Any) -> None:
    """Change it under each of its names, since one with a namespace would win over the plain one."""
    stack.enter_context(patch.dict(app.conf.changes, dict.fromkeys(app.conf._to_keys(name), value)))


def trace_as_a_worker(stack: ExitStack, task: Task) -> None:
    """Prepare a task as a worker does at start, which no public function does for one task or undoes."""
    replace(stack, task, __trace__=None)
    restore_later(stack, Task, "__call__")
    restore_later(stack, Task, "_stackprotected")
    trace._install_stack_protection()  # keeps `self.request` for a task with a `__call__` of its own


class DivertedChannel(memory.Channel):  # type: ignore[misc]
    """A memory channel whose messages go to `divert`. kombu's transports deliver only through `_put`."""

    def divert(self, queue: str, message: dict[str, Any]) -> None:
        raise NotImplementedError

    def deliver(self, queue: str, message: dict[str, Any]) -> None:
        super()._put(queue, message)

    def _put(self, queue: str, message: dict[str, Any], **_: Any) -> None:
        self.divert(queue, message)
