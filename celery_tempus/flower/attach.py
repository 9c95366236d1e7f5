"""Adds the routes and the tab to a Flower that is about to be made."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tornado.web import StaticFileHandler, url

from celery_tempus.flower import guard, hooks
from celery_tempus.flower.api_handler import ApiHandler
from celery_tempus.flower.page_handler import PageHandler
from celery_tempus.flower.pages import PAGES


def attach(settings: dict[str, Any]) -> dict[str, Any]:
    """Add our routes to Flower's, and return its settings with our template loader."""
    routes = [
        url(r"/tempus", PageHandler, {"page": PAGES[""]}, name="tempus"),
        url(r"/tempus/static/(.*)", StaticFileHandler, {"path": str(Path(__file__).with_name("static"))}),
        url(r"/tempus/api/v1(/.*)", ApiHandler),
        *(url(rf"/tempus/{pattern}", PageHandler, {"page": page}) for pattern, page in PAGES.items()),
        url(r"/tempus/.*", PageHandler),
    ]
    hooks.add_routes(routes, guard.admit)
    return {**settings, "template_loader": hooks.TemplateLoader(settings)}
