"""Finds a text in a column, whatever the case of its letters."""

from __future__ import annotations

import re

from sqlalchemy import ColumnElement, func

_TURKISH_I = ("\u0131", "\u0130")  # the small one without a dot, and the capital with one
_EVERY_I = {"i", "I", *_TURKISH_I}


def has_text(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """Match text in either case. SQLite, and PostgreSQL in some locales, know the cases of ASCII alone."""
    if not text.isascii():
        cases = (_EVERY_I if each in _EVERY_I else {each, each.lower(), each.upper()} for each in text)
        return column.regexp_match("".join(f"(?:{'|'.join(map(re.escape, sorted(each)))})" for each in cases))
    plain = column
    for letter in _TURKISH_I if "i" in text.lower() else ():
        plain = func.replace(plain, letter, "i", type_=column.type)
    return column.contains(text, autoescape=True) | plain.icontains(text, autoescape=True)
