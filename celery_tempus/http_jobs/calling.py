"""Makes an HTTP job's request, and turns the reply into the run's outcome."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from celery import Task
from celery.exceptions import SoftTimeLimitExceeded

from celery_tempus.context import Context
from celery_tempus.engine.access import projects
from celery_tempus.errors import HttpError, NoRetry
from celery_tempus.http_jobs.reply import Reply
from celery_tempus.http_jobs.transport import Transport
from celery_tempus.model import codec
from celery_tempus.model.access import project_of
from celery_tempus.model.fields import explain
from celery_tempus.model.http_call import FromEnvironment, HttpCall, check_absolute, check_header_value
from celery_tempus.model.project import Project
from celery_tempus.worker.current import running

_LONGEST_RETRY_AFTER = 24 * 3600
_BEFORE_THE_LIMIT = 0.1  # so that the call usually ends by itself, and is not interrupted


def perform(task: Task, fields: Mapping[str, Any], reply: Reply, limit: float) -> codec.Bounded:
    """Make the request and return the reply, secrets masked.

    Raises HttpError unless the status is 2xx, and SoftTimeLimitExceeded after `limit` seconds, in any pool.
    """
    try:
        call = HttpCall.model_validate(fields)
        project = _project_of(Context.of(task.app), call)
        url = project.url_of(call) if project else check_absolute(call.url)
        secrets = {name: _secret(name) for name in call.variables}
        request = _request(call, url, secrets, task.request.id)
    except (ValueError, httpx.InvalidURL) as error:
        raise NoRetry(f"The request was not made: {explain(error)}") from None
    reply.secrets, reply.started = [*secrets.values()], time.monotonic()
    deadline = reply.started + max(limit - _BEFORE_THE_LIMIT, limit / 2)
    try:
        # Straight to the transport: it follows no redirect, and a client would log the URL.
        with Transport(deadline, project.may_connect if project else lambda address: True) as transport:
            response = transport.handle_request(request)
            reply.read(response)
    except httpx.TimeoutException:
        raise SoftTimeLimitExceeded from None
    except httpx.TransportError as error:
        cause = (
            error if isinstance(error, httpx.NetworkError) else "the reply was not valid HTTP, or was cut off"
        )
        raise HttpError(f"The request failed: {cause}", reply.result()) from None
    if not response.is_success:
        status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()
        raise HttpError(status, reply.result(), _retry_after(response.headers.get("Retry-After", "")))
    return reply.result()


def _project_of(context: Context, call: HttpCall) -> Project | None:
    attempt = running.get()
    for name in (project_of(attempt.row.job or attempt.row.workflow_job if attempt else None), call.project):
        if name and (project := context.store.read(projects.find, name)):
            return project
    if call.project:
        raise ValueError(f"its project, {call.project}, does not exist")
    return None


def _secret(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value:
        raise ValueError(f"the variable {variable} is not set on this worker")
    return check_header_value(value)


def _request(call: HttpCall, url: str, secrets: Mapping[str, str], run_id: str | None) -> httpx.Request:
    headers = httpx.Headers({"User-Agent": "celery-tempus", "Accept-Encoding": "identity"})
    content = call.body if isinstance(call.body, str | None) else json.dumps(call.body, default=str)
    if call.body is not None:
        headers["Content-Type"] = (
            "text/plain; charset=utf-8" if isinstance(call.body, str) else "application/json"
        )
    for name, value in call.headers.items():
        headers[name] = (
            value.prefix + secrets[value.env] if isinstance(value, FromEnvironment) else value
        ).strip()
    if run_id:
        headers["Idempotency-Key"] = run_id
    return httpx.Request(
        call.method or ("GET" if call.body is None else "POST"), url, headers=headers, content=content
    )


def _retry_after(header: str) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        if header.strip().isdigit():
            return min(int(header), _LONGEST_RETRY_AFTER)
        until = parsedate_to_datetime(header)
        wait = until.replace(tzinfo=until.tzinfo or timezone.utc) - datetime.now(timezone.utc)
        return min(max(wait.total_seconds(), 0), _LONGEST_RETRY_AFTER)
    return None
