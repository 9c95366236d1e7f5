"""Describes any value that pickle takes as JSON, alike in every process. A pickle's own bytes are not."""

from __future__ import annotations

import copyreg
import json
from types import BuiltinFunctionType, FunctionType
from typing import Any


def fingerprint(value: Any) -> Any:
    """Return plain JSON data that equal values share. Raises ValueError."""
    try:
        return _described(value)
    except (RecursionError, TypeError) as error:
        raise ValueError(f"its arguments cannot be compared ({error})") from None


def _described(value: Any) -> Any:
    if type(value) in (str, int, float, bool, type(None)):
        return value
    if type(value) in (list, tuple):
        return [*map(_described, value)]
    if type(value) in (dict, set, frozenset):
        items = value.items() if type(value) is dict else value
        return {type(value).__name__: sorted(json.dumps(_described(item)) for item in items)}
    if type(value) is bytes:
        return {"bytes": value.hex()}
    if isinstance(value, (type, FunctionType, BuiltinFunctionType)):
        return {"name": f"{value.__module__}:{value.__qualname__}"}
    reducer = copyreg.dispatch_table.get(type(value))
    parts = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(parts, str):
        return {"name": parts}
    return {"object": _described([*parts[:3], *(list(items or ()) for items in parts[3:5])])}
