"""`tempus --url`: the actions of `Admin` over the HTTP API, made from the route table."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from celery_tempus.admin import views
from celery_tempus.admin.requests import JobsFile
from celery_tempus.admin.routes import ROUTES, Route
from celery_tempus.db.transaction import chunks
from celery_tempus.errors import InvalidInput, StoreInDoubt, StoreUnavailable, TempusError
from celery_tempus.model.counted import decode_counted, encode_counted
from celery_tempus.model.passwords import hide_passwords

_IN_DOUBT = " The change may have been made."
_TIMEOUT = httpx.Timeout(120, connect=10)
_API = "/tempus/api/v1"
_PER_REQUEST = 5_000


class RemoteAdmin:
    """Has each action of `Admin` that has a route, and performs it by a request to Flower."""

    def __init__(self, url: str, key: str | None) -> None:
        # Flower's address, the tab's and the API's are all taken.
        self._base = url.rstrip("/").removesuffix("/api/v1").removesuffix("/tempus") + _API
        key = key and key.strip()
        if key and not (key.isascii() and key.isprintable()):
            raise InvalidInput("That is not an API key. One starts with `tempus_`.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.overview, self.dlq, self.runs = SimpleNamespace(), SimpleNamespace(), SimpleNamespace()
        for route in ROUTES:
            service, name = route.action.split(".")
            setattr(vars(self).setdefault(service, SimpleNamespace()), name, partial(self._call, route))
        self.overview.cluster = self.overview.status  # it has no route
        self.dlq.replay = partial(_in_batches, self.dlq.replay)
        self.dlq.discard = partial(_in_batches, self.dlq.discard)
        self.runs.cancel_many = partial(_in_batches, self.runs.cancel_many, newest_first=True)
        submit = self.runs.submit
        self.runs.submit = lambda runs: submit([*runs])  # all or none, so in one request

    def _call(self, route: Route, /, *args: Any, **kwargs: Any) -> Any:
        """Share an action's arguments out among the path, the query and the body, and send them."""
        signature = inspect.signature(route.function)
        given = {**dict(zip([*signature.parameters][1:], args, strict=False)), **kwargs}
        path = route.path.format_map(
            {name: quote(given.pop(name), safe="", errors="replace") for name in route.pattern.groupindex}
        )
        query = {name: given.pop(name, None) for name in route.query.model_fields}
        params = {name: value for name, value in to_jsonable_python(query).items() if value is not None}
        body = given[route.body_as] if route.body_as else given
        if isinstance(body, JobsFile):
            return self._send(route, path, params, body.content, body.format)
        return self._send(route, path, params, json.dumps(body, default=to_jsonable_python).encode(), "json")

    def _send(self, route: Route, path: str, params: dict[str, Any], content: bytes, format: str) -> Any:
        """Make the request, and return the reply's model or raise its error."""
        method = route.method
        where = hide_passwords(self._base)
        try:
            reply = httpx.request(
                method,
                self._base + path,
                params=params,
                content=content if method == "POST" else None,
                headers={**self._headers, "Content-Type": f"application/{format}"},
                timeout=_TIMEOUT,
            )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise InvalidInput("--url takes Flower's address, such as https://flower.example.com.") from None
        except httpx.HTTPError as error:
            if method == "GET" or isinstance(error, (httpx.ConnectError, httpx.ConnectTimeout)):
                raise StoreUnavailable(f"{where} did not answer: {error}") from None
            raise StoreInDoubt(f"{where} did not answer: {error}.{_IN_DOUBT}") from None
        failure = StoreUnavailable if reply.status_code in (502, 503, 504) else TempusError
        try:
            if reply.is_success:
                return TypeAdapter(route.response).validate_json(reply.content)
            raise failure(reply.json()["error"])
        except (ValidationError, ValueError, KeyError, TypeError):
            problem = f"{where} answered {reply.status_code}, and not as the Tempus API does."
            if method != "GET" and reply.is_server_error:  # a proxy may have given up waiting
                raise StoreInDoubt(problem + _IN_DOUBT) from None
            raise failure(problem) from None


def _in_batches(
    action: Callable[..., views.Handled],
    counted: str | None = None,
    newest_first: bool = False,
    **others: Any,
) -> views.Handled:
    """Handle the chosen runs in requests that are too short to time out, and add up the replies."""
    if counted is None and not others.get("ids"):
        return action(**others)
    total = views.Handled(done={}, refused={})
    chosen = others.pop("ids") if counted is None else decode_counted(counted)
    for batch in chunks(reversed(chosen) if newest_first else chosen, _PER_REQUEST):
        choice = {"ids": batch} if counted is None else {"counted": encode_counted(batch)}
        try:
            handled = action(**choice, **others)
        except TempusError as error:
            if not total.done:
                raise
            raise type(error)(f"It stopped after {len(total.done):,} of {len(chosen):,}: {error}") from None
        total.done.update(handled.done)
        total.refused.update(handled.refused)
        total.warnings.update(handled.warnings)
    return total
