"""Renders a page in the reader's language, behind Flower's login."""

from __future__ import annotations

import json
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from tornado.escape import xhtml_escape
from tornado.web import HTTPError, authenticated

from celery_tempus.admin import Admin, requests
from celery_tempus.admin.explanations import with_local_times
from celery_tempus.admin.results import brief_result, readable_result
from celery_tempus.errors import TempusError
from celery_tempus.flower import guard, hooks, labels, languages
from celery_tempus.flower.base_handler import Handler, status_of
from celery_tempus.flower.pages import Content, Page, PageRequest
from celery_tempus.model.access import Access

_LANGUAGE_COOKIE = "tempus_language"


class PageHandler(Handler):
    """Serves one `Page`, or with none the 404 page."""

    def initialize(self, page: Page | None = None) -> None:
        self._page = page
        self._home = self.reverse_url("tempus")
        chosen = self.request.query_arguments.pop("lang", [b""])[-1].decode(errors="replace")
        self._language = languages.choose(
            chosen or self.get_cookie(_LANGUAGE_COOKIE), self.request.headers.get("Accept-Language", "")
        )
        self.language_code = self._language.code
        if chosen == self.language_code:
            self.set_cookie(_LANGUAGE_COOKIE, chosen, expires_days=365, path=self._home, samesite="Lax")

    @property
    def shows_flower(self) -> bool:
        return self.access is None or self.access.everywhere is not None

    @authenticated
    async def get(self, *path_args: str) -> None:
        page, executor = self._page, self.executor
        if page is None:
            await self.with_admin(lambda admin: None)
            raise HTTPError(404)

        def read(admin: Admin) -> Content:
            # A shared link may have picked up parameters on its way.
            known = {
                name: values
                for name, values in self.request.query_arguments.items()
                if name in page.query.model_fields
            }
            query = requests.parse_query(page.query, known)
            content = page.read(PageRequest(admin, query, executor, self._home), *path_args)
            return {
                "query": query,
                "has_projects": admin.projects.are_in_use(),
                "zone": executor.context.zone,
                **content,
            }

        content = await self.with_admin(read, wording=self._language.wording)
        self.render(f"tempus/{content.pop('template', page.template)}.html", **content)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        if status_code == 401:
            super().write_error(status_code, **details)
            return
        is_ours = isinstance(error, TempusError)
        status_code = status_of(error) if is_ours else status_code
        self.set_status(status_code)
        hooks.skip_login(self)
        self.render(
            "tempus/error.html",
            status=status_code,
            message=self.message_of(error) if is_ours else "",
            has_projects=False,
        )

    def get_template_namespace(self) -> dict[str, Any]:
        language = self._language
        return {
            **super().get_template_namespace(),
            "_": language.gettext,
            "ngettext": language.ngettext,
            "language": language,
            "languages": languages.languages().values(),
            "labels": labels.labels(language.gettext),
            "signs": labels.SIGNS,
            "section": self._page.section if self._page else "",
            "access": self.access or Access(),
            "has_login": guard.has_login(self),
            "link": self._link,
            "here": self._here,
            "when": self._when,
            "as_json": _as_json,
            "local": partial(with_local_times, wording=language.wording),
            "brief_result": brief_result,
            "readable_result": readable_result,
        }

    def _link(self, place: str = "", name: str | None = None, then: str = "", /, **query: Any) -> str:
        path = "/".join(part for part in (self._home, place, name and quote(name, safe=""), then) if part)
        return f"{path}?{urlencode(query, doseq=True)}" if query else path

    def _here(self, **changes: str | None) -> str:
        """Return this page's query string with some parameters changed."""
        query = {**self.request.query_arguments, **changes}
        return "?" + urlencode({name: value for name, value in query.items() if value}, doseq=True)

    def _when(self, moment: datetime, zone: str) -> str:
        """Return HTML for the time from now, with the exact one as its title."""
        exact, relative = self._language.time(moment, zone), self._language.relative(moment)
        attributes = f'datetime="{moment.isoformat()}" title="{xhtml_escape(exact)}"'
        return f"<time {attributes}>{xhtml_escape(relative)}</time>"


def _as_json(value: Any, indent: int | None = None) -> str:
    # Half of a surrogate pair has no UTF-8, and its escape means the same in JSON.
    return json.dumps(value, indent=indent, ensure_ascii=False).encode(errors="backslashreplace").decode()
