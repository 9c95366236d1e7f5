"""Statements that write many rows.

PostgreSQL gets the rows as one JSON value. That is several times faster than psycopg's `executemany`, whose
pipeline also escapes the limit on idle transactions: a replica frozen inside it would keep its locks.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from functools import lru_cache
from operator import itemgetter
from typing import Any

from sqlalchemy import (
    BigInteger,
    Executable,
    String,
    Table,
    Text,
    bindparam,
    cast,
    column,
    func,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import JSON

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import prepared

# Given each field of a row as an SQL expression: the columns to set.
Values = Callable[[Table, Mapping[str, Any]], dict[str, Any]]

_GIVEN = "given_"  # an UPDATE keeps the columns' own names for itself


@lru_cache(maxsize=256)
def insertion(
    dialect: Dialect,
    table: Table,
    fields: tuple[str, ...],
    skip_duplicates: bool,
    returning: tuple[str, ...] = (),
) -> Executable:
    """Build the INSERT of many rows. `insertion_parameters` makes its parameters."""
    statement = dialect.insert_new(table) if skip_duplicates else table.insert()
    if dialect.takes_json_rows:
        own, common = _records(table, fields), _records(table, fields, "common")
        merged = select(*(func.coalesce(own.c[name], common.c[name]) for name in fields))
        statement = prepared(statement.from_select(fields, merged.select_from(own.join(common, true()))))
    return statement.returning(*(table.c[name] for name in returning)) if returning else statement


@lru_cache(maxsize=256)
def insertion_of_one(dialect: Dialect, table: Table, skip_duplicates: bool) -> Executable:
    """Build the INSERT of one row, which needs no JSON. Its parameters name the columns."""
    statement: Executable = prepared(
        (dialect.insert_new(table) if skip_duplicates else table.insert()).inline()
    )
    return statement


@lru_cache(maxsize=256)
def update(dialect: Dialect, table: Table, fields: tuple[str, ...], values: Values | None) -> Executable:
    """Build the UPDATE of many rows, each by its primary key. `update_parameters` makes its parameters."""
    given: dict[str, Any] = {name: bindparam(_GIVEN + name, type_=_type(table, name)) for name in fields}
    if dialect.takes_json_rows:
        given = dict(_records(table, fields).c.items())
    (key,) = table.primary_key
    is_that_row = key == given.pop(key.name)
    statement: Executable = prepared(
        table.update().where(is_that_row).values(values(table, given) if values else given)
    )
    return statement


def insertion_parameters(dialect: Dialect, rows: Sequence[dict[str, Any]]) -> Any:
    if not dialect.takes_json_rows:
        return rows
    # Most fields are the same in every row, so they are sent once.
    columns = {name: list(map(itemgetter(name), rows)) for name in rows[0]}
    varying = {name: values for name, values in columns.items() if values.count(values[0]) < len(rows)}
    common = {name: value for name, value in rows[0].items() if name not in varying}
    records = [dict(zip(varying, values, strict=True)) for values in zip(*varying.values(), strict=True)]
    return {"records": _as_json(records or [{}] * len(rows)), "common": _as_json([common])}


def update_parameters(dialect: Dialect, rows: Sequence[dict[str, Any]]) -> Any:
    if dialect.takes_json_rows:
        return {"records": _as_json(rows)}
    return [{_GIVEN + name: value for name, value in row.items()} for row in rows]


def _as_json(rows: Sequence[dict[str, Any]]) -> str:
    return json.dumps(rows, default=_as_text, check_circular=False, separators=(",", ":"))


def _records(table: Table, fields: tuple[str, ...], parameter: str = "records") -> Any:
    types = (_type(table, name) for name in fields)
    columns = (
        column(name, Text if isinstance(kind, String) else kind)
        for name, kind in zip(fields, types, strict=True)
    )
    records = func.json_to_recordset(cast(bindparam(parameter, type_=Text), JSON))
    return records.table_valued(*columns).render_derived(parameter, with_types=True)


def _type(table: Table, name: str) -> Any:
    return table.c[name].type if name in table.c else BigInteger()


@lru_cache(maxsize=64)
def _as_text(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).replace(tzinfo=None).isoformat()
