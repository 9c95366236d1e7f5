"""What the `celery` command loads: the `tempus` command, and the hooks for `celery purge` and Flower."""

from __future__ import annotations

from functools import wraps
from importlib.util import find_spec
from typing import Any

import click
from celery.bin.purge import purge

from celery_tempus.cli.main import tempus

__all__ = ["tempus"]


def _hook_into_flower() -> None:
    """Every `celery` command imports Flower, so the console is loaded only when one is really made."""
    from flower.app import Flower

    construct = Flower.__init__

    @wraps(construct)
    def construct_with_tab(self: Any, *args: Any, **settings: Any) -> None:
        from celery_tempus.flower.attach import attach

        construct(self, *args, **attach(settings))

    Flower.__init__ = construct_with_tab


def _hook_into_purge() -> None:
    stock = purge.callback

    @wraps(stock)
    def purge_and_cancel(*args: Any, **options: Any) -> Any:
        from celery_tempus.api import purging

        with purging.during_command(click.get_current_context().obj.app):
            return stock(*args, **options)

    purge.callback = purge_and_cancel


_hook_into_purge()
# Babel comes with the `flower` extra.
if find_spec("flower") and find_spec("babel"):
    _hook_into_flower()
