"""Test an app's jobs on an in-memory store and a manual clock."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from celery_tempus.testing.sandbox import Sandbox

__all__ = ["Sandbox"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, because every pytest run imports this package.
    if name != "Sandbox":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from celery_tempus.testing.sandbox import Sandbox

    return Sandbox
