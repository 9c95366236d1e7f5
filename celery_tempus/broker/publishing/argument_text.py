"""Makes and masks the text of a message's arguments, which Flower's task page and a worker's log show."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from celery import Celery
from celery.utils.saferepr import saferepr

from celery_tempus.celery_hooks.tasks import repr_levels
from celery_tempus.model.passwords import hide_passwords, may_hold_secret
from celery_tempus.model.secrets import masked

_FLAT = {str, int, float, bool, type(None)}
_LONGEST_FLAT = 50


def text_of(value: Any, size: int | None, levels: int | None) -> str:
    """Return what Celery's `saferepr` does. For a few short scalars `repr` gives the same, far sooner."""
    kind = type(value)
    if kind in (tuple, list, dict) and len(value) <= _LONGEST_FLAT:
        items = [*value, *value.values()] if kind is dict else value
        if _FLAT.issuperset(map(type, items)):
            text = repr(value)
            # Celery escapes less, and may cut a text that nears the limit.
            if len(text) < (size or 0) // 2 and "\\" not in text and '"' not in text:
                return text
    return str(saferepr(value, size, maxlevels=levels))


def hide_secrets(headers: dict[str, Any], body: Any, app: Celery) -> None:
    """Masks `argsrepr` and `kwargsrepr` in place. The arguments themselves are left as they are.

    `body` is what Celery gives the producer: a task's message of either protocol, or the `task-sent` event
    that follows it, whose own copy of the text is masked in place.
    """
    if not isinstance(body, dict):
        for name, value in (("argsrepr", body[0]), ("kwargsrepr", body[1])):
            if value and isinstance(text := headers.get(name), str) and may_hold_secret(text):
                headers[name] = _masked_text(text, value, getattr(app.amqp, f"{name}_maxsize"), app)
    elif body.get("type") == "task-sent":
        for name in ("args", "kwargs"):
            if isinstance(body.get(name), str):
                body[name] = hide_passwords(body[name])
    else:
        # Protocol 1 has no such text, and without one the worker logs the arguments themselves.
        for name in ("args", "kwargs"):
            size = getattr(app.amqp, f"{name}repr_maxsize")
            text = _text_of(body.get(name), size, app)
            if may_hold_secret(text) and (shown := _masked_text(text, body[name], size, app)) != text:
                headers.setdefault(f"{name}repr", shown)


def _masked_text(text: str, value: Any, size: int, app: Celery) -> str:
    # A text that the caller chose may leave out more than a mask would, so it is never made anew.
    if text == _text_of(value, size, app):
        with suppress(RecursionError):  # pickle takes a value that holds itself
            shown = masked(value)
            text = _text_of(tuple(shown) if isinstance(value, tuple) else shown, size, app)
    return hide_passwords(text)  # also for objects, which only their repr shows


def _text_of(value: Any, size: int, app: Celery) -> str:
    return text_of(value, size, repr_levels(app))
