"""Adds the routes and the tab to a Flower that is about to be made."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import flower.urls
from tornado.template import Loader, Template
from tornado.web import StaticFileHandler, url

from celery_tempus.flower import guard
from celery_tempus.flower.api_handler import ApiHandler
from celery_tempus.flower.page_handler import PageHandler
from celery_tempus.flower.pages import PAGES

_HERE = Path(__file__).parent
_OURS = "tempus/"
_TABS = '<ul class="app-nav navbar-nav">'
_TAB = """
<li class="nav-item">
  <a class="nav-link{% if active_tab == 'tempus' %} active{% end %}" href="{{ reverse_url('tempus') }}"
    {% if active_tab == 'tempus' %}aria-current="page"{% end %}>Tempus</a>
</li>
"""
_TASK_ACTIONS = '<div class="detail-actions">'
_LINK_TO_RUN = """
<a class="btn btn-outline-primary"
  href="{{ reverse_url('tempus') }}/runs/{{ url_escape(task.uuid, plus=False) }}">Run in Tempus</a>
"""


class _Templates(Loader):
    """Flower's templates have no block for a tab, so they are edited as they are read."""

    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        return name

    def _create_template(self, name: str) -> Template:
        path = (
            _HERE / "templates" / name.removeprefix(_OURS)
            if name.startswith(_OURS)
            else Path(self.root, name)
        )
        text = path.read_text(encoding="utf-8")
        if name == "navbar.html" and _TABS in text:
            before, tabs = text.split(_TABS, 1)
            tabs = tabs.replace("</ul>", "{% end %}" + _TAB + "</ul>", 1)
            text = before + _TABS + "{% if getattr(handler, 'shows_flower', True) %}" + tabs
        elif name == "task.html":
            text = text.replace(_TASK_ACTIONS, _TASK_ACTIONS + _LINK_TO_RUN, 1)
        elif name == "base.html":
            text = text.replace(
                '<html lang="en">', """<html lang="{{ getattr(handler, 'language_code', 'en') }}">""", 1
            )
        return Template(text, name=name, loader=self)


def attach(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns Flower's settings with ours."""
    handlers = flower.urls.handlers
    if not any(getattr(handler, "name", None) == "tempus" for handler in handlers):
        ours = [
            url(r"/tempus", PageHandler, {"page": PAGES[""]}, name="tempus"),
            url(r"/tempus/static/(.*)", StaticFileHandler, {"path": str(_HERE / "static")}),
            url(r"/tempus/api/v1(/.*)", ApiHandler),
            *(url(rf"/tempus/{pattern}", PageHandler, {"page": page}) for pattern, page in PAGES.items()),
            url(r"/tempus/.*", PageHandler),
        ]
        handlers[:] = [*ours, *map(guard.guarded, handlers)]
    return {
        **settings,
        "template_loader": _Templates(settings.get("template_path") or flower.urls.settings["template_path"]),
    }
