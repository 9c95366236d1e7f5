"""Spellings of queries that make each database's planner choose the right index."""

from __future__ import annotations

from typing import Any

from sqlalchemy import Column

from celery_tempus.db.dialects import Dialect, MySQL, PostgreSQL


def newest_with(dialect: Dialect, query: Any, column: Column[Any], value: Any) -> Any:
    """Read the index of that column and `seq` backwards. Each planner needs its own spelling for it."""
    runs = column.table
    if isinstance(dialect, PostgreSQL):  # given an equality, it may walk the primary key
        return query.where(column.between(value, value)).order_by(column.desc(), runs.c.seq.desc())
    if isinstance(dialect, MySQL):
        query = query.with_hint(runs, f"FORCE INDEX (`{runs.name}_{column.name}_seq`)")
    return query.where(column == value).order_by(runs.c.seq.desc())
