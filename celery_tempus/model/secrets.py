"""Keeps the passwords in a job's arguments out of pages and exports, and the mask out of the store."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from typing import Any

from celery_tempus.model.passwords import (
    LOGIN_NAME,
    SECRET_NAME,
    SECRET_WORDS,
    has_hidden_password,
    hide_passwords,
)

MASK = "********"
_SECRET_KEY = re.compile(SECRET_WORDS, re.I)
_LOGIN_KEY = re.compile(rf"{LOGIN_NAME}$", re.I)
_HEADER_NAME = re.compile(rf"[\w-]{{0,40}}{SECRET_NAME}|x-[\w-]{{0,40}}(?:key|auth)", re.I)
_SECRET_OPTION = re.compile(rf"--[\w-]{{0,40}}{SECRET_NAME}", re.I)
_USER_OPTIONS = ("-u", "--user", "--proxy-user")


def is_secret_key(key: object) -> bool:
    return isinstance(key, str) and _SECRET_KEY.search(key) is not None


def masked(value: Any, key: object = None) -> Any:
    """Return the value with its passwords and keys replaced by a mask."""
    names_a_variable = isinstance(value, dict) and "env" in value and value.keys() <= {"env", "prefix"}
    if is_secret_key(key) and value is not None and not isinstance(value, bool) and not names_a_variable:
        return MASK
    if isinstance(value, dict):
        return {name: masked(item, name) for name, item in value.items()}
    is_login = isinstance(key, str) and _LOGIN_KEY.search(key) is not None
    if isinstance(value, (list, tuple)):
        if len(value) == 2 and (is_login or _matches(_HEADER_NAME, value[0])):
            return [masked(value[0]), masked(value[1], "password")]
        return [_masked_item(item, before) for before, item in zip((None, *value), value, strict=False)]
    if isinstance(value, str):
        return MASK if is_login and value else hide_passwords(value)
    return value


def _masked_item(item: Any, before: Any) -> Any:
    """In the words of a command, an option says what the next word is."""
    if isinstance(before, str) and before.startswith("-"):
        if _matches(_SECRET_OPTION, before) and not (isinstance(item, str) and item.startswith("--")):
            return masked(item, "password")
        if before in _USER_OPTIONS and isinstance(item, str) and ":" in item:
            return MASK
    return masked(item)


def _matches(pattern: re.Pattern[str], name: Any) -> bool:
    text = name.decode("latin-1") if isinstance(name, bytes) else name
    return isinstance(text, str) and pattern.fullmatch(text) is not None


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
    if isinstance(given, list) and isinstance(stored, list) and not is_secret_key(key):
        return _unmasked_items(given, stored, key)
    return stored if isinstance(given, str) and given == masked(stored, key) else given


def _unmasked_items(given: list[Any], stored: list[Any], key: object) -> list[Any]:
    positions: dict[str, list[int]] = {}
    for position, item in enumerate(masked(stored, key)):
        positions.setdefault(_fingerprint(item), []).append(position)
    matches = [positions.get(_fingerprint(item), []) for item in given]
    unmoved = [_holds(found, position) for position, found in enumerate(matches)]
    # Position can be trusted while every item but one is unchanged and where it was.
    if len(given) == len(stored) and unmoved.count(False) <= 1:
        items = [
            old if is_same else unmasked(item, old)
            for item, old, is_same in zip(given, stored, unmoved, strict=True)
        ]
    else:
        items = [stored[at[0]] if len(at) == 1 else item for item, at in zip(given, matches, strict=True)]
    # A secret that was known by its neighbour must not come back where it would be shown.
    return [
        item if item == MASK and shown != MASK else restored
        for item, restored, shown in zip(given, items, masked(items, key), strict=True)
    ]


def _holds(ascending: list[int], position: int) -> bool:
    at = bisect_left(ascending, position)
    return ascending[at : at + 1] == [position]


def _fingerprint(value: Any) -> str:
    return json.dumps(value, default=repr)
