"""Text that every database accepts and that is safe to show."""

from __future__ import annotations

import hashlib
import os
import re
from datetime import datetime

from celery_tempus.model.passwords import hide_passwords

MAX_NAME = 200
MAX_MESSAGE = 2_000
MAX_TRACEBACK = 32_000

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_NOT_IN_NAMES = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_DOT_SEGMENTS = (".", "..")  # a browser resolves them away, however they are escaped
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def storable(text: str, limit: int = MAX_MESSAGE) -> str:
    """Make text fit to store: hide passwords, replace bad characters, and cut the middle if it is long."""
    text = hide_passwords(text)
    if len(text) > limit:
        half = (limit - 60) // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half} characters cut]\n{text[-half:]}"
    return _UNSTORABLE.sub("\ufffd", text)


def searchable(text: str) -> str:
    """Replace the characters that a database refuses in a query. No stored text has them."""
    return _UNSTORABLE.sub("\ufffd", text)


def is_name(text: str) -> bool:
    # MySQL ignores trailing blanks when it compares, so "a" and "a " could not both be names.
    is_plain = text == text.strip() and (text.isprintable() or not _NOT_IN_NAMES.search(text))
    return is_plain and 0 < len(text) <= MAX_NAME and text not in _DOT_SEGMENTS


def check_name(text: str) -> str:
    if len(text) > MAX_NAME:
        raise ValueError(f"has {len(text)} characters; the limit is {MAX_NAME}")
    if text in _DOT_SEGMENTS:
        raise ValueError(f"{text!r} cannot be part of a URL")
    if not is_name(text):
        raise ValueError(f"{text!r} is empty, has a blank at one end or holds a control character")
    return text


def check_storable(text: str) -> str:
    if _UNSTORABLE.search(text):
        raise ValueError("holds a NUL byte or half of a surrogate pair")
    return text


def as_name(text: str) -> str:
    """A valid name for any text: always the same one, and a different one for different text."""
    if is_name(text):
        return text
    suffix = "~" + digest(text)[:12]
    return _NOT_IN_NAMES.sub(" ", text).strip()[: MAX_NAME - len(suffix)] + suffix


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()


def as_uuid(random_bytes: bytes) -> str:
    """Write 16 random bytes as a UUID of version 4, in a third of the time that the class takes."""
    x = random_bytes.hex()
    return f"{x[:8]}-{x[8:12]}-4{x[13:16]}-{'89ab'[random_bytes[8] & 3]}{x[17:20]}-{x[20:]}"


def new_uuid() -> str:
    return as_uuid(os.urandom(16))


def fraction(seed: str) -> float:
    """A number in [0, 1) that looks random and is the same in every process."""
    return int(digest(seed)[:12], 16) / 16**12


def describe_error(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        message = "<its message cannot be printed>"
    return storable(f"{type(error).__name__}: {message}" if message else type(error).__name__)


def quantity(number: int, noun: str) -> str:
    """Write a number with its noun, such as `1 run` or `1,200 runs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def stamp(moment: datetime) -> str:
    """A UTC instant as it is written in a reason."""
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def printable(text: str) -> str:
    """Replace the control characters through which stored text could command a terminal."""
    return _UNPRINTABLE.sub("\ufffd", text)
