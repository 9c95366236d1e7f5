"""`Tempus(app)`: wires the worker's parts into Celery and holds the client."""

from __future__ import annotations

from celery import Celery

from celery_tempus.client.context import Context
from celery_tempus.client.jobs import Jobs
from celery_tempus.client.runs import Runs
from celery_tempus.store.database import Store
from celery_tempus.worker import steps


class Tempus:
    """Makes the app's workers claim and report runs. Opens no connection and reads no setting yet."""

    def __init__(self, app: Celery) -> None:
        self.app = app
        self._context = Context.of(app)
        self.jobs = Jobs(self._context)
        self.runs = Runs(self._context)
        steps.install(app)

    @property
    def store(self) -> Store:
        return self._context.store

    def close(self) -> None:
        """Close this process's connections. The next call opens them again."""
        self._context.close()
