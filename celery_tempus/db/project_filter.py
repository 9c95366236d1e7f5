"""Confines a query to the jobs of some projects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, and_, false, or_, true

# None stands for everything, also what belongs to no project.
Within = Sequence[str] | None


def starts_with(column: Any, prefix: str) -> ColumnElement[bool]:
    """Match a prefix. As a range, unlike LIKE, it uses an index and respects case on every database."""
    stem = prefix.rstrip("\U0010ffff")  # no character follows that one
    if not stem:
        return and_(column >= prefix)
    following = "\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1)  # surrogates are no text
    return and_(column >= prefix, column < stem[:-1] + following)


def confined(job: Any, within: Within) -> ColumnElement[bool]:
    """Match the job names that belong to these projects, or every name if `within` is None."""
    return (
        true() if within is None else or_(false(), *(starts_with(job, f"{project}/") for project in within))
    )
