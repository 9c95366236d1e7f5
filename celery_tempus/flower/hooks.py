"""Every patch of Flower, and every use of a private name of Flower or Tornado.

Flower has no plugin interface. Every `celery` command imports this module, so it imports none of ours.
"""

from __future__ import annotations

import inspect
from base64 import b64decode
from collections.abc import Awaitable, Callable, Sequence
from functools import wraps
from hmac import compare_digest
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import flower.urls
from flower.app import Flower
from flower.views import BaseHandler, auth, error, monitor
from tornado.template import Loader, Template
from tornado.web import HTTPError, url

# Flower has a logout since 2.2.
_LOGIN_AND_LOGOUT = (auth.LoginHandler, getattr(auth, "LogoutHandler", auth.LoginHandler))
_SHOW_NO_TASKS = (*_LOGIN_AND_LOGOUT, error.NotFoundErrorHandler, monitor.Healthcheck)

_TAB = """
<li class="nav-item">
  <a class="nav-link{% if active_tab == 'tempus' %} active{% end %}" href="{{ reverse_url('tempus') }}"
    {% if active_tab == 'tempus' %}aria-current="page"{% end %}>Tempus</a>
</li>
"""
_LINK_TO_RUN = """
<a class="btn btn-outline-primary"
  href="{{ reverse_url('tempus') }}/runs/{{ url_escape(task.uuid, plus=False) }}">Run in Tempus</a>
"""
if flower.VERSION >= (2, 1):
    _TABS = '<ul class="app-nav navbar-nav">'
    _TASK_ACTIONS = '<div class="detail-actions">'
    _THEME = ""
else:
    _TABS = '<ul class="navbar-nav mr-auto">'
    _TAB = _TAB.replace("nav-link", "nav-link text-dark")
    _TASK_ACTIONS = '<small class="text-muted fs-5">{{ task.uuid }}</small>'
    # The variables of later releases' light theme, from which our pages take their colours.
    _THEME = """<style>
:root {
  --flower-surface: #fff; --flower-surface-subtle: #f9faf8; --flower-text-muted: #667061;
  --flower-active: #2563eb; --flower-success: #237a3b; --flower-warning: #a15c00; --flower-danger: #b42318;
  --flower-radius: 0.75rem; --flower-shadow: 0 1px 2px #1720120a; --bs-primary-bg-subtle: #cfe2ff;
}
</style>"""


class _Overlay:
    """Stands for an object, with other values for some of its attributes."""

    def __init__(self, original: Any, **attributes: Any) -> None:
        vars(self).update(attributes, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class _LoginInAnyAlphabet:
    """Flower compares basic auth's credentials as text, which raises TypeError unless both are ASCII."""

    def get_current_user(self: Any) -> Any:
        try:
            return super().get_current_user()  # type: ignore[misc]
        except TypeError:
            options, given = self.application.options, _credentials(self)
            if not any(compare_digest(known.encode(), given) for known in options.basic_auth):
                raise HTTPError(401) from None
        # The password is right. Flower goes on to check OAuth, if it has that as well.
        application = _Overlay(self.application, options=_Overlay(options, basic_auth=None))
        return BaseHandler.get_current_user(_Overlay(self, application=application))


def _credentials(handler: Any) -> bytes:
    return b64decode(handler.request.headers["Authorization"].split()[1])


class FlowerHandler(_LoginInAnyAlphabet, BaseHandler):  # type: ignore[misc]
    """Flower's handler, which alone has its login and page frame. It guards against XSRF only since 2.2."""

    def render(self, *args: Any, **kwargs: Any) -> None:
        _ = self.xsrf_token  # sets the cookie
        super().render(*args, **kwargs)

    def check_origin(self) -> None:
        """Refuse a request that a browser has sent for another site."""
        site, origin = self.request.headers.get("Sec-Fetch-Site"), self.request.headers.get("Origin")
        if site != "same-origin" if site else origin and urlparse(origin).netloc != self.request.host:
            raise HTTPError(403, "Cross-site request forbidden")


def is_read_only(handler: Any) -> bool:
    """Tell whether Flower was started with `--read_only`, which it has since 2.1."""
    return bool(getattr(handler.application.options, "read_only", False))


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

    return url(pattern, type(handler.__name__, (_LoginInAnyAlphabet, handler), {"prepare": prepare}), *rest)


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
            text = text.replace("<title>Flower<", "<title>{% block title %}Flower{% end %}<", 1)  # before 2.2
            text = text.replace("</head>", _THEME + "</head>", 1)
        return Template(text, name=name, loader=self)


def signed_in_user(handler: Any) -> str | None:
    """Return the name of whom Flower has authenticated. Flower raises 401 for a wrong password.

    Under basic auth its `current_user` is only True, so the name is read from the header that it checked.
    """
    user = handler.current_user
    if user is True and handler.application.options.basic_auth:
        return _credentials(handler).decode().partition(":")[0]
    return user if isinstance(user, str) else None


def skip_login(handler: Any) -> None:
    """Keep an error page from repeating a login that raised. Only Tornado's cache tells that it did."""
    if "_current_user" not in vars(handler):
        handler.current_user = None


def status_text(handler: Any) -> str:
    """Return the reply's reason phrase, for which Tornado has no getter."""
    return str(handler._reason)
