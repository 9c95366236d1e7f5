"""Makes Celery's purges cancel the runs whose messages they remove, which beat would otherwise send again."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from celery import Celery
from celery.app.control import Control
from kombu import Connection

from celery_tempus.context import Context
from celery_tempus.db import store_info
from celery_tempus.db.transaction import chunks
from celery_tempus.engine.runs import cancelling
from celery_tempus.errors import TempusError
from celery_tempus.model.text import as_name

logger = logging.getLogger("celery_tempus")

_PER_TRANSACTION = 200


@cache
def install() -> None:
    """Covers `app.control.purge()`, and so `worker --purge`.

    The class is changed, since making an app's `control` would read its settings too early.
    """
    stock = Control.purge

    @wraps(stock)
    def purge(self: Control, connection: Connection | None = None) -> Any:
        with self.app.connection_or_acquire(connection) as used, _cancelling(self.app, used):
            return stock(self, used)

    Control.purge = Control.discard_all = purge


@contextmanager
def during_command(app: Celery) -> Iterator[None]:
    """Covers `celery purge`, which goes straight to the channel of a connection that it opens."""
    connect = app.connection_for_write

    def connect_and_watch(*args: Any, **options: Any) -> Connection:
        del app.connection_for_write  # telling the result backend may need connections of its own
        connection = connect(*args, **options)
        _watch(app, connection.default_channel)
        return connection

    app.connection_for_write = connect_and_watch
    try:
        yield
    finally:
        vars(app).pop("connection_for_write", None)


@contextmanager
def _cancelling(app: Celery, connection: Connection) -> Iterator[None]:
    channel = connection.default_channel
    _watch(app, channel)
    try:
        yield
    finally:
        del channel.queue_purge


def _watch(app: Celery, channel: Any) -> None:
    stock = channel.queue_purge
    channel.queue_purge = lambda queue, **options: _purge(app, queue, lambda: stock(queue, **options))


def _purge(app: Celery, queue: str, purge: Callable[[], int | None]) -> int | None:
    """A store that fails must not stop the purge, which is often an emergency."""
    context, attempts, problem = Context.of(app), {}, None
    try:
        # Read first: once the queue is empty, beat sends them again and they no longer look purged.
        attempts = _queued_in(context, queue)
    except TempusError as error:
        problem = error
    removed = purge()
    if removed == 0:
        return removed
    try:
        if attempts:
            _cancel(context, queue, attempts)
    except TempusError as error:
        problem = error
    if problem:
        logger.error(
            "The queue %s is purged, but its runs may not be cancelled, and beat would send them again. "
            "Purge it again when they are back. %s",
            *(queue, problem),
        )
    return removed


def _queued_in(context: Context, queue: str) -> dict[str, int]:
    store = context.store
    # The default file may be that of another app in the same folder.
    if not store.exists or (
        store.is_default_file and store.read(store_info.read).app not in (None, context.name)
    ):
        return {}
    return store.read(cancelling.queued_in, as_name(queue))


def _cancel(context: Context, queue: str, attempts: dict[str, int]) -> None:
    store = context.store
    held = store.read(cancelling.held_by_workers)
    gone = [(run_id, attempt) for run_id, attempt in attempts.items() if run_id not in held]
    number = sum(
        store.write_confirmed(cancelling.cancel_purged, dict(part)) for part in chunks(gone, _PER_TRANSACTION)
    )
    if number:
        logger.warning("Runs cancelled by the purge of the queue %s: %d.", queue, number)
