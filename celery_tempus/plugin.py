"""What the `celery` command loads: the `tempus` command, and the hooks for `celery purge` and Flower."""

from __future__ import annotations

from functools import wraps
from importlib.util import find_spec
from typing import Any

import click
from celery.bin.purge import purge

from celery_tempus.cli.main import tempus

__all__ = ["tempus"]


def _attach_to_flower(settings: dict[str, Any]) -> dict[str, Any]:
    """Add the Tempus tab. Every `celery` command imports Flower, so ours is loaded only when one starts."""
    from celery_tempus.flower.attach import attach

    return attach(settings)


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
    from celery_tempus.flower import hooks

    hooks.before_start(_attach_to_flower)
