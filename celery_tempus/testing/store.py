"""A store that lives as long as one test, on a clock that moves only when it is told to."""

from __future__ import annotations

from contextlib import ExitStack
from datetime import datetime

from celery_tempus.db.clock import Clock
from celery_tempus.db.django import project
from celery_tempus.db.memory_store import CUT_OFF, MemoryStore
from celery_tempus.db.store import Store
from celery_tempus.settings import Settings


class ManualClock(Clock):
    def __init__(self, moment: datetime) -> None:
        super().__init__()
        self._moment = moment

    def now(self) -> datetime:
        return self._moment

    def move_to(self, moment: datetime) -> None:
        self._moment = max(self._moment, moment)


def open_store(stack: ExitStack, settings: Settings, clock: Clock, database_url: str | None) -> Store:
    """Open a sandbox's store until the stack unwinds: in memory, or in the test database at the URL."""
    if database_url is not None:
        store = Store(settings.model_copy(update={**CUT_OFF, "database_url": database_url}), clock)
        stack.callback(store.close)
        return store
    in_memory = MemoryStore(settings, clock)
    stack.callback(in_memory.discard)
    if project.has_our_app():
        from celery_tempus.db.django.testing import RewindingTransaction

        in_memory.outer = RewindingTransaction(in_memory)
    return in_memory
