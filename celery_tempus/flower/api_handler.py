"""Serves the routes of `admin/routes.py` as JSON."""

from __future__ import annotations

import json
from typing import Any

from tornado.web import HTTPError, RequestHandler, stream_request_body

from celery_tempus.admin import openapi
from celery_tempus.admin.routes import ROUTES
from celery_tempus.admin.views import Synced, to_json
from celery_tempus.admin.wording import ENGLISH
from celery_tempus.errors import TempusError
from celery_tempus.flower import guard, hooks, languages
from celery_tempus.flower.base_handler import Handler, status_of

MAX_BODY = 4 * 1024 * 1024
_MAX_WAITED_FOR = 8 * MAX_BODY
_TOO_LARGE = "The body is larger than the limit of 4 MiB."
_NO_TOKEN = "A change needs an API key, or the _xsrf cookie repeated in the header X-XSRFToken."


@stream_request_body
class ApiHandler(Handler):
    """Checks a request's key or login, its XSRF token and its size, and hands it to its route."""

    def check_xsrf_cookie(self) -> None:
        """Do nothing yet: a request with an API key needs no token. See `_check_login`."""

    def prepare(self) -> None:
        self._body = bytearray()
        scheme, _, credentials = self.request.headers.get("Authorization", "").partition(" ")
        self._key = credentials.strip() if scheme.lower() == "bearer" else None
        # Tornado hangs up on a request that is refused before its body is read, and a client that is still
        # sending never sees why. So only a body too large to wait for is refused here.
        length = self.request.headers.get("Content-Length", "")
        if length.isascii() and length.isdigit() and len(length) < 20 and int(length) > _MAX_WAITED_FOR:
            raise HTTPError(413, _TOO_LARGE)

    def _check_login(self) -> None:
        if self._key is None and guard.has_login(self):
            if hooks.signed_in_user(self) is None:
                raise HTTPError(401)
            if self.request.method == "POST":
                self._check_token()

    def _check_token(self) -> None:
        self.check_origin()
        try:
            RequestHandler.check_xsrf_cookie(self)
        except HTTPError:
            raise HTTPError(403, _NO_TOKEN) from None

    def data_received(self, chunk: bytes) -> None:
        if len(self._body) <= MAX_BODY:
            self._body += chunk

    async def get(self, path: str) -> None:
        self._check_login()
        if len(self._body) > MAX_BODY:
            raise HTTPError(413, _TOO_LARGE)
        if (self.request.method, path) == ("GET", "/openapi.json"):
            base = f"{self.reverse_url('tempus')}/api/v1"
            self._reply(await self.with_admin(lambda admin: openapi.document(base), self._key))
            return
        matches = [route for route in ROUTES if route.pattern.fullmatch(path)]
        route = next((route for route in matches if route.method == self.request.method), None)
        if route is None:
            raise HTTPError(405 if matches else 404, "There is no such route. openapi.json lists them.")
        query, content_type = self.request.query_arguments, self.request.headers.get("Content-Type", "")
        # The console's forms ask for notes in their page's language.
        language = languages.choose(query.pop("lang", [b""])[-1].decode(errors="replace"), "")
        answer = await self.with_admin(
            lambda admin: route.serve(admin, path, query, bytes(self._body), content_type),
            self._key,
            ENGLISH if language.code == "en" else language.wording,
        )
        if isinstance(answer, Synced) and any(change.error for change in answer.changes):
            self.set_status(207)
        self._reply(answer)

    post = get

    def _reply(self, answer: Any) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(to_json(answer))

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        message = "Something went wrong. Flower's log has the cause."
        if isinstance(error, TempusError):
            status_code, message = status_of(error), self.message_of(error)
        elif isinstance(error, HTTPError):
            message = error.log_message or (
                "You are not signed in, or no longer. Sign in, or send an API key."
                if status_code == 401
                else hooks.status_text(self)
            )
        self.set_status(status_code)
        if isinstance(error, HTTPError):
            self.set_header("Connection", "close")  # Tornado hangs up if it has not read the whole body
        if status_code == 401:
            uses_password = self.application.options.basic_auth and getattr(self, "_key", None) is None
            self.set_header("WWW-Authenticate", 'Basic realm="flower"' if uses_password else "Bearer")
        if status_code == 405:
            self.set_header("Allow", "GET, POST")
        self.set_header("Content-Type", "application/json")
        fields = {
            field: self.message_of(ValueError(text)) for field, text in getattr(error, "fields", {}).items()
        }
        self.finish(json.dumps({"error": message, "fields": fields}))
