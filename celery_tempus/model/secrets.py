"""Keeps the passwords in a job's arguments out of pages and exports, and the mask out of the store."""

from __future__ import annotations

import re
from typing import Any

from celery_tempus.model.text import hide_passwords

MASK = "********"
_SECRET_KEY = re.compile(
    r"passw(or)?d|passphrase|pwd|token(?!s)|secret|authorization|credential|cookie"
    r"|(api|access|private)[-_ ]?key",
    re.I,
)
_MASKED_URL = re.compile(r":\*\*\*@|=\*\*\*(&|$)")


def is_secret_key(key: object) -> bool:
    return isinstance(key, str) and _SECRET_KEY.search(key) is not None


def masked(value: Any, key: object = None) -> Any:
    names_a_variable = isinstance(value, dict) and "env" in value and value.keys() <= {"env", "prefix"}
    if is_secret_key(key) and value is not None and not isinstance(value, bool) and not names_a_variable:
        return MASK
    if isinstance(value, dict):
        return {name: masked(item, name) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [masked(item) for item in value]
    return hide_passwords(value) if isinstance(value, str) else value


def has_mask(value: Any) -> bool:
    waiting = [(None, value)]
    while waiting:
        key, item = waiting.pop()
        if isinstance(item, dict):
            waiting += item.items()
        elif isinstance(item, (list, tuple)):
            waiting += ((None, inner) for inner in item)
        elif isinstance(item, str) and ((item == MASK and is_secret_key(key)) or _MASKED_URL.search(item)):
            return True
    return False


def unmasked(given: Any, stored: Any, key: object = None) -> Any:
    """`given`, with the stored value back wherever it still has that value's mask."""
    if isinstance(given, dict) and isinstance(stored, dict):
        return {name: unmasked(item, stored.get(name), name) for name, item in given.items()}
    if isinstance(given, list) and isinstance(stored, list):
        restored = [unmasked(item, old) for item, old in zip(given, stored, strict=False)]
        # In a list that has grown or shrunk, only an item that is unchanged is sure to be the same one.
        if len(given) != len(stored):
            restored = [
                old if item == masked(old) else item for item, old in zip(given, stored, strict=False)
            ]
        return restored + given[len(stored) :]
    return stored if isinstance(given, str) and given == masked(stored, key) else given
