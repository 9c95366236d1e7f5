"""Stored values are JSON text through kombu's encoder, so a task gets what `.delay()` would give it."""

from __future__ import annotations

import json as plain_json
from typing import Any

from celery.utils.saferepr import saferepr
from kombu.utils import json

from celery_tempus.model.text import describe_error, storable

MAX_ARGUMENT_BYTES = 1024 * 1024
MAX_RESULT_BYTES = 64 * 1024
MAX_WORKFLOW_BYTES = 16 * 1024 * 1024  # for a workflow's result, and for the results that a join gathers
MAX_DEPTH = 100

_encoder = json.JSONEncoder(separators=(",", ":"))


def encode(value: Any) -> str:
    """Encode a value as JSON. Raises ValueError for anything that could not be decoded again."""
    try:
        text: str = _encoder.encode(value)
    except Exception as error:
        raise ValueError(f"cannot be stored as JSON ({describe_error(error)})") from None
    # The encoder also writes type markers and nesting that the decoder refuses.
    is_suspect = "__type__" in text or text.count("[") + text.count("{") > MAX_DEPTH
    if is_suspect and is_too_deep(decode(text)):
        raise ValueError(f"are nested more than {MAX_DEPTH} levels deep")
    return text


def encode_nested(value: Any) -> str:
    """Encode what is made of parts that `encode` has accepted, however deep they now lie."""
    text: str = _encoder.encode(value)
    return text


def decode(text: str) -> Any:
    try:
        return (json.loads if "__type__" in text else plain_json.loads)(text)
    except Exception as error:
        raise ValueError(f"cannot be read as JSON ({describe_error(error)})") from None


def comes_back_the_same(value: Any) -> bool:
    """Whether JSON keeps the value as it is. It changes tuples and number keys, for example."""
    try:
        return repr(decode(encode(value))) == repr(value)
    except ValueError:
        return False


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, (list, dict))]
        if not containers:
            return False
        level = [
            inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)
        ]
    return True


def as_json(value: Any) -> Any:
    """Convert a value to plain JSON data, with kombu's markers for times, decimals and the like."""
    return plain_json.loads(_encoder.encode(value))


class Bounded(dict[str, Any]):
    """A result that is stored whole, because its maker has limited its size."""


def encode_result(value: Any, most_bytes: int = MAX_RESULT_BYTES) -> tuple[str, bool]:
    """The JSON to store, and whether it is the whole value rather than a description of it."""
    try:
        text = encode(value)
        if len(text) <= most_bytes or isinstance(value, Bounded):
            return text, True
    except ValueError:
        pass
    try:
        description = saferepr(value, maxlen=1_000)
    except Exception:
        description = f"<{type(value).__name__}>"
    return encode(storable(f"[not stored whole] {description}")), False


def describe_size(size: int) -> str:
    """Return the JSON that stands for a result which is too large to store."""
    return encode(f"[not stored whole] {size:,} bytes")
