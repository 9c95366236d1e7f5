"""How tasks in a worker's pool are stopped, where Celery's releases differ."""

from __future__ import annotations

import signal
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.concurrency.gevent import TaskPool as GeventPool
from celery.worker import state

from celery_tempus.celery_hooks.versions import VERSION


def terminator(pool: Any, pid: int) -> Callable[[], object]:
    """Return a function that stops the task which the pool is just accepting, if this pool can."""
    if VERSION < (5, 5) and isinstance(pool, GeventPool):
        import gevent

        return partial(gevent.kill, gevent.getcurrent())
    return partial(pool.terminate_job, pid, signal.SIGTERM)


def is_killing_unannounced() -> bool:
    """Whether this is a cold shutdown of Celery 5.4, which kills its tasks without cancelling them first."""
    return VERSION < (5, 5) and state.should_terminate is not None and state.should_terminate is not False


def after_cold_shutdown(consumer: Any, finish: Callable[[], None]) -> None:
    """Call `finish` when a cold shutdown has ended the pool. Celery sends no `worker_shutdown` for it."""
    terminate = consumer.controller.terminate

    def terminate_and_finish(*args: Any, **options: Any) -> None:
        try:
            terminate(*args, **options)
        finally:
            finish()

    consumer.controller.terminate = terminate_and_finish
