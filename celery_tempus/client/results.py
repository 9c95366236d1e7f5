"""Ends the `AsyncResult` of a call whose run ended where Celery could not see it."""

from __future__ import annotations

import logging
import threading

from celery import Celery, states
from celery.app.task import Context as Request
from celery.exceptions import WorkerLostError

from celery_tempus.errors import RunFailed
from celery_tempus.model.fields import listed
from celery_tempus.model.run import DEAD
from celery_tempus.model.text import describe_error
from celery_tempus.store import finishing, runs
from celery_tempus.store.database import Store
from celery_tempus.store.tx import News, Row

logger = logging.getLogger("celery_tempus")


def tell_backend(app: Celery, store: Store, news: News) -> None:
    if news.unseen_by_celery:
        # On a thread, because a result backend that hangs must not hold up beat.
        threading.Thread(
            target=_tell_all, args=(app, store, news.unseen_by_celery), name="tempus-results"
        ).start()


def _tell_all(app: Celery, store: Store, run_ids: list[str]) -> None:
    app.set_current()
    for run_id in run_ids:
        try:
            if row := store.read(runs.find, run_id):
                _tell(app, row)
        except Exception as error:
            logger.warning(
                "The result backend was not told how run %s ended: %s", run_id, describe_error(error)
            )


def _tell(app: Celery, row: Row) -> None:
    backend, options = app.backend, finishing.call_of(row).options
    has_backend = bool(app.conf.result_backend)
    if has_backend and backend.persistent and backend.get_state(row.id) in states.READY_STATES:
        return
    request = Request(
        {name: options.get(name) for name in ("chord", "chain", "group_index", "reply_to", "root_id")},
        id=row.id,
        task=row.task,
        correlation_id=row.id,
        group=options.get("group_id"),
        errbacks=listed(options.get("link_error")),
        delivery_info={},
    )
    store_result = has_backend and not options.get("ignore_result")
    if row.state in DEAD:
        error = WorkerLostError(row.reason) if row.state == "lost" else RunFailed(row.error or row.reason)
        backend.mark_as_failure(row.id, error, request=request, store_result=store_result)
    elif has_backend:
        backend.mark_as_revoked(row.id, row.reason, request=request, store_result=store_result)
