"""The private state of a worker's `Request`. Celery's signals miss some endings and repeat others."""

from __future__ import annotations

import signal

from celery.worker.request import Request

from celery_tempus.celery_hooks.versions import VERSION

# Before, Celery leaves the result of a task that rejects its message pending for ever.
FAILS_REJECTED_TASKS = VERSION >= (5, 7)


def is_revoked(request: Request) -> bool:
    """The public `revoked()` also acts: it acknowledges the message and stores a result."""
    return bool(request._already_revoked)


def is_cancelled(request: Request) -> bool:
    """Whether the worker stopped the task while shutting down or reconnecting. No signal says so."""
    return bool(request._already_cancelled)


def announce_terminated(request: Request) -> None:
    """Tell the result backend, events and signals. The public `terminate` would kill a process too."""
    request._announce_revoked("terminated", True, signal.SIGTERM, False)


def mark_as_failure(request: Request, error: BaseException) -> None:
    """Fail the task with its errbacks and chord, which needs the context that only the request has."""
    request.task.backend.mark_as_failure(
        request.id, error, request=request._context, store_result=request.store_errors
    )
