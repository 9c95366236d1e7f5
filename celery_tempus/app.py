"""`Tempus(app)`: adds the worker's bootstep and the built-in tasks to an app, and holds the client."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from celery import Celery
from celery.canvas import Signature

from celery_tempus import http_jobs
from celery_tempus.api import bulk_submitting, management_tasks, submitting
from celery_tempus.api.aio.front import AsyncFront
from celery_tempus.api.dlq import DeadLetters
from celery_tempus.api.handle import Handle
from celery_tempus.api.jobs import Jobs
from celery_tempus.api.limits import Limits
from celery_tempus.api.runs import Runs
from celery_tempus.context import Context
from celery_tempus.db.store import Store
from celery_tempus.schedules import Schedule
from celery_tempus.worker import bootstep


class Tempus:
    """Adds Tempus to a Celery app, and is the client for its jobs and runs.

    The app's workers then claim each run and record how it ends. Making one opens no connection and reads no
    setting, so it may come before the app is configured.
    """

    def __init__(self, app: Celery) -> None:
        self.app = app
        self._context = Context.of(app)
        self.jobs = Jobs(self._context)
        self.runs = Runs(self._context)
        self.dlq = DeadLetters(self._context)
        self.aio = AsyncFront(self._context, self)
        self.limits = Limits(self._context)
        bootstep.install(app)
        management_tasks.install(app)
        http_jobs.install(app)

    def submit(
        self,
        signature: Signature | Mapping[str, Any],
        at: datetime | str | Schedule | None = None,
        after: timedelta | float | str | None = None,
        key: str | None = None,
        session: Any = None,
        *,
        max_wait: timedelta | float | str | None = None,
    ) -> Handle:
        """Run a task, chain, group or chord once, and return a handle to its run.

        It runs now, unless you give `after` (a delay) or `at` (a time, or a cron line for its next instant).

        Submitting a `key` again cancels the earlier run with that key, if it has not started. `max_wait`
        bounds how long repeated submits can put the work off.

        With `session`, a SQLAlchemy Session or Connection, the run is committed with that transaction.
        """
        how = {"at": at, "after": after, "key": key, "max_wait": max_wait}
        return submitting.submit(self._context, signature, session, **how)

    def submit_many(
        self, items: Iterable[Signature | Mapping[str, Any]], session: Any = None
    ) -> Sequence[Handle]:
        """Submit many runs in one transaction, and return their handles in order.

        An item is a signature, or a mapping with `signature` and any of `at`, `after`, `key` and `max_wait`.
        If one item is refused, none is submitted.
        """
        return bulk_submitting.submit_many(self._context, items, session)

    @property
    def store(self) -> Store:
        return self._context.store

    def close(self) -> None:
        """Close this process's connections. The next call opens them again."""
        self._context.close()
