"""Statements that write many rows.

PostgreSQL gets the rows as one JSON value. That is several times faster than psycopg's `executemany`, whose
pipeline also escapes the limit on idle transactions: a replica frozen inside it would keep its locks.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

from sqlalchemy import BigInteger, Executable, String, Table, Text, bindparam, cast, column, func, select
from sqlalchemy.dialects.postgresql import JSON

from celery_tempus.store.dialects import Dialect

# Given each field of a row as an SQL expression: the columns to set.
Values = Callable[[Table, Mapping[str, Any]], dict[str, Any]]

GIVEN = "given_"  # an UPDATE keeps the columns' own names for itself


@lru_cache(maxsize=256)
def insertion(
    dialect: Dialect,
    table: Table,
    fields: tuple[str, ...],
    skip_duplicates: bool,
    returning: tuple[str, ...] = (),
) -> Executable:
    statement = dialect.insert_new(table) if skip_duplicates else table.insert()
    if dialect.takes_json_rows:
        statement = statement.from_select(fields, select(_records(table, fields)))
    return statement.returning(*(table.c[name] for name in returning)) if returning else statement


@lru_cache(maxsize=256)
def update(dialect: Dialect, table: Table, fields: tuple[str, ...], values: Values | None) -> Executable:
    given: dict[str, Any] = {name: bindparam(GIVEN + name, type_=_type(table, name)) for name in fields}
    if dialect.takes_json_rows:
        given = dict(_records(table, fields).c.items())
    (key,) = table.primary_key
    is_that_row = key == given.pop(key.name)
    return table.update().where(is_that_row).values(values(table, given) if values else given)


def parameters(dialect: Dialect, rows: Sequence[dict[str, Any]], prefix: str = "") -> Any:
    if dialect.takes_json_rows:
        # A missing field reads as NULL, and most fields are.
        records = [{name: value for name, value in row.items() if value is not None} for row in rows]
        return {"records": json.dumps(records, default=_as_text, check_circular=False, separators=(",", ":"))}
    return [{prefix + name: value for name, value in row.items()} for row in rows] if prefix else rows


def _records(table: Table, fields: tuple[str, ...]) -> Any:
    types = (_type(table, name) for name in fields)
    columns = (
        column(name, Text if isinstance(kind, String) else kind)
        for name, kind in zip(fields, types, strict=True)
    )
    records = func.json_to_recordset(cast(bindparam("records", type_=Text), JSON))
    return records.table_valued(*columns).render_derived("given", with_types=True)


def _type(table: Table, name: str) -> Any:
    return table.c[name].type if name in table.c else BigInteger()


@lru_cache(maxsize=64)
def _as_text(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).replace(tzinfo=None).isoformat()
