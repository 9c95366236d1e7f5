"""Django's transactions belong to a thread. Code under `async_to_sync` may be inside that of its caller."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from celery_tempus.context import Context
from celery_tempus.db.django import project

T = TypeVar("T")


async def is_in_transaction(context: Context) -> bool:
    if not project.has_our_app():
        return False
    from asgiref.sync import AsyncToSync

    has_caller = getattr(AsyncToSync.executors, "current", None) is not None
    return has_caller and await run(lambda: context.store.outer.is_open)


async def run(function: Callable[[], T]) -> T:
    """Call a function on the thread on which Django's own async queries run."""
    from asgiref.sync import sync_to_async

    return await sync_to_async(function)()
