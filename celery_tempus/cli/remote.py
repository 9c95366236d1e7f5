"""The admin of a store that is reached through the HTTP API, for `tempus --url`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from celery_tempus.admin import views
from celery_tempus.db.transaction import chunks
from celery_tempus.errors import InvalidInput, StoreInDoubt, StoreUnavailable, TempusError
from celery_tempus.model.passwords import hide_passwords

T = TypeVar("T")

_IN_DOUBT = " The change may have been made."
_TIMEOUT = httpx.Timeout(120, connect=10)
_API = "/tempus/api/v1"
_PER_REQUEST = 1_000


class _Api:
    def __init__(self, url: str, key: str | None) -> None:
        # Flower's address, the tab's and the API's are all taken.
        self._base = url.rstrip("/").removesuffix("/api/v1").removesuffix("/tempus") + _API
        key = key and key.strip()
        if key and not (key.isascii() and key.isprintable()):
            raise InvalidInput("That is not an API key. One starts with `tempus_`.")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    def get(self, kind: type[T], path: str, **query: Any) -> T:
        return self._ask(kind, "GET", path, query)

    def post(self, kind: type[T], path: str, body: Any = None, **query: Any) -> T:
        return self._ask(kind, "POST", path, query, json=body or {})

    def upload(self, kind: type[T], path: str, content: bytes, format: str, **query: Any) -> T:
        return self._ask(
            kind, "POST", path, query, {"Content-Type": f"application/{format}"}, content=content
        )

    def _ask(
        self,
        kind: type[T],
        method: str,
        path: str,
        query: Mapping[str, Any],
        headers: Mapping[str, str] = {},
        **body: Any,
    ) -> T:
        params = {name: value for name, value in to_jsonable_python(query).items() if value is not None}
        where = hide_passwords(self._base)
        try:
            reply = httpx.request(
                method,
                self._base + path,
                params=params,
                headers={**self._headers, **headers},
                timeout=_TIMEOUT,
                **body,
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
                return TypeAdapter(kind).validate_json(reply.content)
            raise failure(reply.json()["error"])
        except (ValidationError, ValueError, KeyError, TypeError):
            problem = f"{where} answered {reply.status_code}, and not as the Tempus API does."
            if method != "GET" and reply.is_server_error:  # a proxy may have given up waiting
                raise StoreInDoubt(problem + _IN_DOUBT) from None
            raise failure(problem) from None


def _part(name: str) -> str:
    return quote(name, safe="", errors="replace")


class _Jobs:
    def __init__(self, api: _Api) -> None:
        self._api = api

    def page(self, **query: Any) -> views.Page[views.JobView]:
        return self._api.get(views.Page[views.JobView], "/jobs", **query)

    def show(self, name: str) -> views.JobDetail:
        return self._api.get(views.JobDetail, f"/jobs/{_part(name)}")

    def save(self, data: Mapping[str, Any], *, only_new: bool = False) -> views.JobDetail:
        return self._api.post(views.JobDetail, "/jobs", data, only_new=only_new)

    def pause(self, name: str, reason: str | None = None) -> views.Done:
        return self._api.post(views.Done, f"/jobs/{_part(name)}/pause", {"reason": reason})

    def resume(self, name: str) -> views.Done:
        return self._api.post(views.Done, f"/jobs/{_part(name)}/resume")

    def delete(self, name: str) -> views.Done:
        return self._api.post(views.Done, f"/jobs/{_part(name)}/delete")

    def run(self, name: str) -> views.Started:
        return self._api.post(views.Started, f"/jobs/{_part(name)}/run")

    def backfill(self, name: str, start: str, end: str) -> views.Started:
        return self._api.post(views.Started, f"/jobs/{_part(name)}/backfill", {"start": start, "end": end})

    def reload(self) -> views.Done:
        return self._api.post(views.Done, "/reload")

    def sync_file(self, content: bytes, format: str, name: str, **query: Any) -> views.Synced:
        return self._api.upload(views.Synced, "/sync", content, format, **query)


class _Runs:
    def __init__(self, api: _Api) -> None:
        self._api = api

    def page(self, **query: Any) -> views.Page[views.RunView]:
        return self._api.get(views.Page[views.RunView], "/runs", **query)

    def check_job(self, name: str) -> None:
        if not self.page(job=name, limit=1).items:
            _Jobs(self._api).show(name)

    def show(self, id: str) -> views.RunDetail:
        return self._api.get(views.RunDetail, f"/runs/{_part(id)}")

    def cancel(self, id: str) -> views.Done:
        return self._api.post(views.Done, f"/runs/{_part(id)}/cancel")


class _DeadLetters:
    def __init__(self, api: _Api) -> None:
        self._api = api

    def page(self, **query: Any) -> views.Page[views.RunView]:
        return self._api.get(views.Page[views.RunView], "/dlq", **query)

    def choose(self, ids: Sequence[str] | None, job: str | None, all: bool) -> list[str]:
        pages = [] if ids else [self.page(job=job, limit=500)]
        while pages and pages[-1].next:
            pages.append(self.page(job=job, limit=500, after=pages[-1].next))
        return list(ids or reversed([run.id for page in pages for run in page.items]))

    def replay(self, chosen: Sequence[str], args: Any, kwargs: Any) -> views.Handled:
        return self._handle("/dlq/replay", chosen, args=args, kwargs=kwargs)

    def discard(self, chosen: Sequence[str]) -> views.Handled:
        return self._handle("/dlq/discard", chosen)

    def _handle(self, path: str, chosen: Sequence[str], **body: Any) -> views.Handled:
        done: dict[str, str] = {}
        refused: dict[str, str] = {}
        for ids in [*chunks(chosen, _PER_REQUEST)] or [[]]:
            try:
                handled = self._api.post(views.Handled, path, {"ids": ids, **body})
            except TempusError as error:
                if not done:
                    raise
                raise type(error)(f"It stopped after {len(done):,} of {len(chosen):,}: {error}") from None
            done.update(handled.done)
            refused.update(handled.refused)
        return views.Handled(done=done, refused=refused)


class _Overview:
    def __init__(self, api: _Api) -> None:
        self._api = api

    def status(self) -> views.Status:
        return self._api.get(views.Status, "/status")

    cluster = status


class RemoteAdmin:
    """Has the methods of `Admin` that the commands use, except those that need the store itself."""

    def __init__(self, url: str, key: str | None) -> None:
        api = _Api(url, key)
        self.jobs, self.runs, self.dlq, self.overview = (
            _Jobs(api),
            _Runs(api),
            _DeadLetters(api),
            _Overview(api),
        )
