"""Every patch of Flower, and every use of a private name of Flower or Tornado.

Flower has no plugin interface. Every `celery` command imports this module, so it imports none of ours.
"""

from __future__ import annotations

import inspect
from base64 import b64decode
from collections.abc import Awaitable, Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import flower.urls
from flower.app import Flower
from flower.views import BaseHandler, auth, error, monitor
from tornado.template import Loader, Template
from tornado.web import url

# Flower's handlers are not a documented interface, but nothing else has its login and its page frame.
FlowerHandler: Any = BaseHandler
_SHOW_NO_TASKS = (auth.LoginHandler, auth.LogoutHandler, error.NotFoundErrorHandler, monitor.Healthcheck)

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


def before_start(edit_settings: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Pass each new Flower's settings through a function. No signal is sent before its routes are fixed."""
    construct = Flower.__init__

    @wraps(construct)
    def construct_with_tab(self: Any, *args: Any, **settings: Any) -> None:
        construct(self, *args, **edit_settings(settings))

    Flower.__init__ = construct_with_tab


def add_routes(routes: Sequence[url], admit: Callable[[Any], Awaitable[bool]]) -> None:
    """Put our routes before Flower's, and have those of its own that show tasks ask `admit` first.

    Flower overwrites a `handlers` setting with its module's list, so that list is edited, once.
    """
    handlers = flower.urls.handlers
    if not any(getattr(route, "name", None) == "tempus" for route in handlers):
        handlers[:] = [*routes, *(_guarded(route, admit) for route in handlers)]


def _guarded(route: Any, admit: Callable[[Any], Awaitable[bool]]) -> Any:
    """Subclass a route's handler, since Flower has a login but no hook for permissions."""
    pattern, handler, *rest = (
        (route.regex.pattern, route.handler_class, route.kwargs, route.name)
        if isinstance(route, url)
        else route
    )
    if not issubclass(handler, BaseHandler) or issubclass(handler, _SHOW_NO_TASKS):
        return route

    async def prepare(self: Any) -> None:
        if await admit(self) and inspect.isawaitable(preparing := handler.prepare(self)):
            await preparing

    return url(pattern, type(handler.__name__, (handler,), {"prepare": prepare}), *rest)


class TemplateLoader(Loader):
    """Loads `tempus/*` from our folder. It edits Flower's templates, which have no block for a tab."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings.get("template_path") or flower.urls.settings["template_path"])

    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        return name

    def _create_template(self, name: str) -> Template:  # no public method sees a template's text
        folder = Path(__file__).with_name("templates") if name.startswith("tempus/") else Path(self.root)
        text = (folder / name.removeprefix("tempus/")).read_text(encoding="utf-8")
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


def signed_in_user(handler: Any) -> str | None:
    """Return the name of whom Flower has authenticated. Flower raises 401 for a wrong password.

    Under basic auth its `current_user` is only True, so the name is read from the header that it checked.
    """
    user = handler.current_user
    if user is True and handler.application.options.basic_auth:
        return b64decode(handler.request.headers["Authorization"].split()[1]).decode().partition(":")[0]
    return user if isinstance(user, str) else None


def skip_login(handler: Any) -> None:
    """Keep an error page from repeating a login that raised. Only Tornado's cache tells that it did."""
    if "_current_user" not in vars(handler):
        handler.current_user = None


def status_text(handler: Any) -> str:
    """Return the reply's reason phrase, for which Tornado has no getter."""
    return str(handler._reason)
