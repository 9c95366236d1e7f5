"""Statements that run often are built once: building one takes longer than running it."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

from sqlalchemy import ColumnElement, bindparam

from celery_tempus.db.dialects.base import PREPARED
from celery_tempus.db.types import Moment

Builder = TypeVar("Builder", bound=Callable[..., Any])


def prebuilt(build: Builder) -> Builder:
    """Cache the statement that the decorated function builds, by its arguments."""
    return cast(Builder, lru_cache(maxsize=128)(build))


def prepared(statement: Any) -> Any:
    """Let PostgreSQL keep a statement's plan, which must suit any values."""
    return statement.prefix_with(PREPARED, dialect="postgresql")


def by_key(build: Builder) -> Builder:
    """Make a statement `prebuilt` and `prepared`. It must find its rows by a key, with no range or order."""
    return cast(Builder, prebuilt(lambda *given: prepared(build(*given))))


def moment(name: str) -> ColumnElement[Any]:
    return bindparam(name, type_=Moment())


NOW = moment("now")
