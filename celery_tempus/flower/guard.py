"""Keeps Flower's own pages and API, which show every task, for global administrators, if any are named."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

from tornado.web import HTTPError

from celery_tempus.context import Context
from celery_tempus.engine.access import projects
from celery_tempus.errors import TempusError
from celery_tempus.flower import hooks
from celery_tempus.flower.executor import DatabaseExecutor
from celery_tempus.model.text import as_name

_WAIT = 0.25
_FIRST_WAIT = 2.0
_UNSURE = (
    "The Tempus database has not answered since Flower started, so it is not known who may see this page. "
    "If you name no administrators, set tempus_flower_open_when_unsure."
)


def has_login(handler: Any) -> bool:
    return bool(handler.application.options.basic_auth or handler.application.options.auth)


async def admit(handler: Any) -> bool:
    """Return whether a request may reach Flower's own handler. If not, it has been answered."""
    executor = DatabaseExecutor.of(handler.application)
    known = executor.administrators
    future = asyncio.wrap_future(known.refresh(lambda: _administrators(executor.context)))
    future.add_done_callback(lambda done: done.exception())  # a failure leaves the last answer standing
    await asyncio.wait([future], timeout=known.time_left(_FIRST_WAIT if known.value is None else _WAIT))
    if known.value is None and not _is_safe_to_open(handler, executor.context):
        raise HTTPError(503, _UNSURE)
    if not known.value:
        return True
    person = hooks.signed_in_user(handler)
    if person and as_name(person) in known.value:
        return True
    if handler.request.method == "GET" and handler.request.path == handler.reverse_url("main"):
        handler.redirect(handler.reverse_url("tempus"))
    elif handler.request.method == "GET" and person is None and has_login(handler):
        handler.redirect(handler.get_login_url())
    else:
        handler.set_status(403)
        handler.set_header("Content-Type", "text/plain; charset=UTF-8")
        handler.finish(
            f"Flower's own pages are for global administrators. See {handler.reverse_url('tempus')}."
        )
    return False


def _administrators(context: Context) -> set[str]:
    return context.store.read(projects.administrators) if context.store.exists else set()


def _is_safe_to_open(handler: Any, context: Context) -> bool:
    """Tell whether to admit all while the store is down, as where Flower cannot tell people apart."""
    options = handler.application.options
    with suppress(TempusError):
        if context.settings.flower_open_when_unsure:
            return True
    return not options.auth and len(options.basic_auth or ()) <= 1
