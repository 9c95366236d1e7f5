"""Ends the `AsyncResult` of a call whose run ended where Celery could not see it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from celery import Celery, states
from celery.app.task import Context as Request
from celery.exceptions import WorkerLostError

from celery_tempus.db.store import Store
from celery_tempus.db.transaction import AfterCommit, Row
from celery_tempus.engine.cluster import notifications
from celery_tempus.engine.runs import runs
from celery_tempus.engine.workflows import canvases
from celery_tempus.errors import RunFailed
from celery_tempus.model import codec
from celery_tempus.model.bodies import real_arguments
from celery_tempus.model.call import call_of
from celery_tempus.model.errbacks import exception_of
from celery_tempus.model.fields import listed
from celery_tempus.model.run import CALLS, DEAD, NOT_RUN
from celery_tempus.model.text import describe_error

logger = logging.getLogger("celery_tempus")

# The steps that a later try must know of.
_FOUND_UNFINISHED = 1
_BACKEND_TOLD = 2


def tell_backend_soon(app: Celery, store: Store, after_commit: AfterCommit) -> None:
    """Write these endings to the result backend, unless this process lacks one and another may not."""
    if after_commit.for_result_backend and app.conf.result_backend:
        # On a thread, because a result backend that hangs must not hold up beat.
        arguments = (app, store, after_commit.for_result_backend)
        threading.Thread(target=tell_backend_now, args=arguments, name="tempus-results").start()


def tell_backend_now(app: Celery, store: Store, run_ids: Iterable[str]) -> None:
    """Make the first try, for runs that this process has just ended."""
    app.set_current()
    try:
        for run_id in run_ids:
            if debt := store.autocommit(notifications.take_own, "backend", run_id):
                try:
                    deliver(app, store, debt)
                except Exception:
                    store.autocommit(notifications.postpone, debt)
                    raise
                store.autocommit(notifications.delete, debt)
    except Exception as error:
        logger.warning(
            "The result backend was not told how a run ended; beat or a worker will tell it later: %s",
            describe_error(error),
        )


def deliver(app: Celery, store: Store, debt: Row) -> None:
    """Store the run's state, pass it on to its chord and chain, and call its errbacks."""
    run = store.read(runs.find, debt.subject)
    if run and run.has_steps and run.state == "succeeded" and app.conf.result_backend:
        if not _ignores_result(app, run, call_of(run).options):
            app.backend.mark_as_done(run.id, codec.decode(run.result_json or "null"), _request(run))
        return
    if run is None or run.state not in (*DEAD, *NOT_RUN):  # a worker that was taken for dead has reported
        return
    call = call_of(run)
    backend, options = app.backend, real[2] if (real := real_arguments(app, call)) else call.options
    has_backend = bool(app.conf.result_backend)
    store_result = has_backend and not _ignores_result(app, run, options)
    errbacks = listed(options.get("link_error")) if run.state in DEAD else []
    error: BaseException = (
        WorkerLostError(run.reason) if run.state == "lost" else RunFailed(run.error or run.reason)
    )
    if run.has_steps and (canvas := store.read(canvases.find, run.id)) and canvas.exception_json:
        error = exception_of(app, codec.decode(canvas.exception_json), run.state, run.error)

    if debt.steps_done < _FOUND_UNFINISHED:
        # Asked only once: after a try that failed halfway, the state that it finds is our own.
        if has_backend and backend.persistent and backend.get_state(run.id) in states.READY_STATES:
            return
        store.autocommit(notifications.note_progress, debt, _FOUND_UNFINISHED)
    if debt.steps_done < _BACKEND_TOLD:
        request = _request(run, chord=options.get("chord"), chain=options.get("chain"))
        if run.state in DEAD:
            backend.mark_as_failure(run.id, error, request=request, store_result=store_result)
        elif has_backend:
            backend.mark_as_revoked(run.id, run.reason, request=request, store_result=store_result)
        if errbacks:
            store.autocommit(
                notifications.note_progress, debt, _BACKEND_TOLD
            )  # or a chord would count it twice
    if errbacks:
        backend.mark_as_failure(run.id, error, request=_request(run, errbacks=errbacks), store_result=False)


def _ignores_result(app: Celery, run: Row, options: Mapping[str, Any]) -> bool:
    """A call's options have its task's choice already. For a job's run, the task is asked."""
    own = getattr(app.tasks.get(run.task), "ignore_result", app.conf.task_ignore_result)
    return bool(options.get("ignore_result", run.triggered_by not in CALLS and own))


def _request(run: Row, **followers: object) -> Request:
    options = call_of(run).options
    return Request(
        {name: options.get(name) for name in ("group_index", "reply_to", "root_id")},
        id=run.id,
        task=run.task,
        correlation_id=run.id,
        group=options.get("group_id"),
        delivery_info={},
        **followers,
    )
