"""What the `celery` command loads: the `tempus` command, and the hook for Flower's tab."""

from __future__ import annotations

from functools import wraps
from importlib.util import find_spec
from typing import Any

from celery_tempus.cli.main import tempus

__all__ = ["tempus"]


def _hook_into_flower() -> None:
    """Every `celery` command imports Flower, so the console is loaded only when one is really made."""
    from flower.app import Flower

    construct = Flower.__init__

    @wraps(construct)
    def construct_with_tab(self: Any, *args: Any, **settings: Any) -> None:
        from celery_tempus.console.attach import attach

        construct(self, *args, **attach(settings))

    Flower.__init__ = construct_with_tab


# Babel comes with the `flower` extra.
if find_spec("flower") and find_spec("babel"):
    _hook_into_flower()
