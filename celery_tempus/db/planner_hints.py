"""Spellings of queries that make each database's planner choose the right index."""

from __future__ import annotations

from typing import Any

from sqlalchemy import Column, ColumnElement, Integer, literal_column

from celery_tempus.db.dialects import Dialect, PostgreSQL


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """Return a text or integer column as an expression of the same value, which no index can serve.

    Filter or sort by it to keep the planner off that column's index, whatever the statistics say.
    """
    return column + literal_column("0" if isinstance(column.type, Integer) else "''", column.type)


def force_index(query: Any, table: Any, index: str) -> Any:
    """Make MySQL and MariaDB read a table, or an alias of it, by one index. Other databases ignore it.

    `index` is the index's name without the table's, such as "job_seq".
    """
    name = getattr(table, "element", table).name
    for dialect in ("mysql", "mariadb"):
        query = query.with_hint(table, f"FORCE INDEX (`{name}_{index}`)", dialect)
    return query


def newest_with(dialect: Dialect, query: Any, column: Column[Any], value: Any) -> Any:
    """Select the runs with this value in a column, newest first, by the index of that column and `seq`."""
    runs = column.table
    if isinstance(dialect, PostgreSQL):  # given an equality, it may walk the primary key
        return query.where(column.between(value, value)).order_by(column.desc(), runs.c.seq.desc())
    query = force_index(query, runs, f"{column.name}_seq")
    return query.where(column == value).order_by(runs.c.seq.desc())
