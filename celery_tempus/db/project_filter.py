"""Confines a query to the jobs of some projects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, and_, false, or_, true

# None stands for everything, also what belongs to no project.
Within = Sequence[str] | None


def starts_with(column: Any, prefix: str) -> ColumnElement[bool]:
    """Match a prefix. As a range, unlike LIKE, it uses an index and respects case on every database."""
    return and_(column >= prefix, column < prefix[:-1] + chr(ord(prefix[-1]) + 1))


def confined(job: Any, within: Within) -> ColumnElement[bool]:
    """Match the job names that belong to these projects, or every name if `within` is None."""
    return (
        true() if within is None else or_(false(), *(starts_with(job, f"{project}/") for project in within))
    )
