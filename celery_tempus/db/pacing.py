"""Splits a bulk write into short transactions, so that beat and the workers get through between them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from celery_tempus.db.dialects.sqlite import SQLite
from celery_tempus.db.store import Store

T = TypeVar("T")

MOST_BYTES = 8 * 2**20  # of arguments in one transaction; each run has its own copy
_LONGEST_TURN = 0.1
# SQLite keeps no queue of writers. One that waits only tries again, every 0.1 s in the end.
_PAUSE = 0.11


def paced_chunks(
    store: Store | None, items: Iterable[T], most: int, size_of: Callable[[T], int] = lambda item: 0
) -> Iterator[list[T]]:
    """Yield lists of at most `most` items and `MOST_BYTES`, pausing for the other writers of `store`."""
    has_one_writer = store is not None and isinstance(store.dialect, SQLite)
    step: list[T] = []
    size, turn_began = 0, time.monotonic()
    for item in items:
        added = size_of(item)
        if step and (len(step) == most or size + added > MOST_BYTES):
            yield step
            step, size = [], 0
            if has_one_writer and time.monotonic() - turn_began > _LONGEST_TURN:
                time.sleep(_PAUSE)
                turn_began = time.monotonic()
        step.append(item)
        size += added
    if step:
        yield step
