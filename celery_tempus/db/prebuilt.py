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
    return cast(Builder, lru_cache(maxsize=64)(build))


def prepared(statement: Any) -> Any:
    """Let PostgreSQL keep a statement's plan, which must suit any values and any size of its tables."""
    return statement.prefix_with(PREPARED, dialect="postgresql")


def moment(name: str) -> ColumnElement[Any]:
    return bindparam(name, type_=Moment())


NOW = moment("now")
