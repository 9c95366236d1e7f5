"""Makes an HTTP job's request, and turns the reply into the run's outcome."""

from __future__ import annotations

import html
import json
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, quote_plus

import httpx
from celery import Task

from celery_tempus.context import Context
from celery_tempus.engine.access import projects
from celery_tempus.errors import HttpError, HttpTimeout, NoRetry
from celery_tempus.http_jobs.transport import Transport
from celery_tempus.model import codec
from celery_tempus.model.access import project_of
from celery_tempus.model.fields import explain
from celery_tempus.model.http_call import FromEnvironment, HttpCall, check_absolute, check_header_value
from celery_tempus.model.project import Project
from celery_tempus.model.secrets import MASK
from celery_tempus.worker.current import running

MAX_BODY = 64 * 1024
DEFAULT_TIMEOUT = 30
_LONGEST_RETRY_AFTER = 24 * 3600
_BEFORE_THE_LIMIT = 0.1  # so that the run keeps what has arrived, rather than being interrupted


def perform(task: Task, fields: Mapping[str, Any]) -> codec.Bounded:
    """Make the request and return the reply, secrets masked. Raises HttpError unless the status is 2xx."""
    try:
        call = HttpCall.model_validate(fields)
        project = _project_of(Context.of(task.app), call)
        url = project.url_of(call) if project else check_absolute(call.url)
        secrets = {name: _secret(name) for name in call.variables}
        request = _request(call, url, secrets, task.request.id)
    except (ValueError, httpx.InvalidURL) as error:
        raise NoRetry(f"The request was not made: {explain(error)}") from None
    hard, soft = task.request.timelimit or (None, None)
    limit = soft or hard or DEFAULT_TIMEOUT
    started = time.monotonic()
    deadline = started + max(limit - _BEFORE_THE_LIMIT, limit / 2)
    response, body = None, bytearray()

    def result(was_cut: bool = False) -> codec.Bounded:
        text = _masked(bytes(body), secrets.values(), was_cut)[:MAX_BODY].decode(errors="replace")
        seconds = round(time.monotonic() - started, 3)
        return codec.Bounded(
            status=response and response.status_code,
            duration=seconds,
            body=text,
            truncated=len(body) > MAX_BODY,
        )

    # A secret that straddles the limit must be read whole to be recognised.
    wanted = MAX_BODY + 1 + max(map(len, _spellings(secrets.values())), default=0)
    try:
        # Straight to the transport: it follows no redirect, and a client would log the URL.
        with Transport(deadline, project.may_connect if project else lambda address: True) as transport:
            response = transport.handle_request(request)
            for chunk in response.iter_raw():
                body += chunk
                if len(body) >= wanted:
                    break
    except httpx.TimeoutException:
        raise HttpTimeout(f"No whole reply came within {limit:g} s.", result(was_cut=True)) from None
    except httpx.TransportError as error:
        cause = (
            error if isinstance(error, httpx.NetworkError) else "the reply was not valid HTTP, or was cut off"
        )
        raise HttpError(f"The request failed: {cause}", result(was_cut=True)) from None
    if not response.is_success:
        status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()
        raise HttpError(status, result(), _retry_after(response.headers.get("Retry-After", "")))
    return result()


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


def _spellings(secrets: Iterable[str]) -> set[bytes]:
    """Return each secret as it is, and as JSON, a URL and HTML would escape it."""
    texts: set[str] = set()
    for secret in secrets:
        in_json = json.dumps(secret)[1:-1]
        texts |= {secret, in_json, in_json.replace("/", "\\/"), html.escape(secret)}
        texts |= {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    return {text.encode() for text in texts}


def _masked(body: bytes, secrets: Iterable[str], was_cut: bool) -> bytes:
    """Mask the secrets in a reply, since a server may echo the request's headers."""
    spellings = _spellings(secrets)
    for spelling in sorted(spellings, key=len, reverse=True):  # one may hold another
        # As long as the secret at least, so that nothing from past the limit moves inside it.
        body = body.replace(spelling, MASK.encode().ljust(len(spelling), b"*"))
    starts = (spelling[:size] for spelling in spellings for size in range(1, len(spelling)))
    cut = max((len(start) for start in starts if body.endswith(start)), default=0) if was_cut else 0
    return body[: len(body) - cut] + b"*" * cut


def _retry_after(header: str) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        if header.strip().isdigit():
            return min(int(header), _LONGEST_RETRY_AFTER)
        until = parsedate_to_datetime(header)
        wait = until.replace(tzinfo=until.tzinfo or timezone.utc) - datetime.now(timezone.utc)
        return min(max(wait.total_seconds(), 0), _LONGEST_RETRY_AFTER)
    return None
