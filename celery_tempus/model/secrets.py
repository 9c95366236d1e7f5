"""Keeps the passwords in a job's arguments out of pages and exports, and the mask out of the store."""

from __future__ import annotations

import json
import re
from typing import Any

from celery_tempus.model.passwords import SECRET_WORDS, has_hidden_password, hide_passwords

MASK = "********"
_SECRET_KEY = re.compile(SECRET_WORDS, re.I)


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
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, (dict, list, tuple)):
            waiting += item.values() if isinstance(item, dict) else item
        elif isinstance(item, str) and (item == MASK or has_hidden_password(item)):
            return True
    return False


def unmasked(given: Any, stored: Any, key: object = None) -> Any:
    """`given`, with the stored value back wherever it is sure which one a mask stands for."""
    if isinstance(given, dict) and isinstance(stored, dict):
        return {name: unmasked(item, stored.get(name), name) for name, item in given.items()}
    if isinstance(given, list) and isinstance(stored, list):
        return _unmasked_items(given, stored)
    return stored if isinstance(given, str) and given == masked(stored, key) else given


def _unmasked_items(given: list[Any], stored: list[Any]) -> list[Any]:
    places: dict[str, list[int]] = {}
    for place, item in enumerate(stored):
        places.setdefault(_fingerprint(masked(item)), []).append(place)
    matches = [places.get(_fingerprint(item), []) for item in given]
    # Position can be trusted while every item but one is unchanged and where it was.
    if len(given) == len(stored) and sum(place not in found for place, found in enumerate(matches)) <= 1:
        return [unmasked(item, old) for item, old in zip(given, stored, strict=True)]
    return [stored[found[0]] if len(found) == 1 else item for item, found in zip(given, matches, strict=True)]


def _fingerprint(value: Any) -> str:
    return json.dumps(value, default=repr)
