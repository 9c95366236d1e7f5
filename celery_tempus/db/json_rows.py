"""Rows that go to PostgreSQL, or come from it, as JSON. That costs far less than a value for each column."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from sqlalchemy import Text, bindparam, cast, column, func, select
from sqlalchemy.dialects.postgresql import JSON

from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.tables import tables_for
from celery_tempus.db.types import UNREADABLE, Moment

_WHOLE_SECONDS = len("2030-01-01T00:00:00")
_MICROSECONDS = len("2030-01-01T00:00:00.000000")


def _as_text(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).isoformat()[:-6]


_encoder = json.JSONEncoder(default=_as_text, check_circular=False, separators=(",", ":"))


def as_json(rows: Sequence[Mapping[str, Any]]) -> str:
    return _encoder.encode(rows)


def few_rows(parameter: str, **types: Any) -> Any:
    """Select the rows that `as_json` has made. The first field must be text or a number, and never NULL.

    The planner would expect a hundred, and scan a table of thousands for them. This makes it expect one.
    """
    records = func.json_to_recordset(cast(bindparam(parameter, type_=Text), JSON))
    columns = (column(name, kind) for name, kind in types.items())
    rows = records.table_valued(*columns).render_derived(f"json_{parameter}", with_types=True)
    return select(rows).where(unindexed(rows.c[0]) == rows.c[0]).subquery(parameter)


class JsonRow:
    """A run's row as PostgreSQL has made it JSON, without its NULLs. A time is read when it is asked for."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.__dict__ = values

    next_step: list[Any] | None = None  # what the claim of a step has found out about the one after it


def _moment(name: str) -> property:
    def read(row: JsonRow) -> datetime | None:
        if (text := row.__dict__.get(name)) is None:
            return None
        # Python 3.10 wants all six digits.
        padded = text if len(text) == _WHOLE_SECONDS else text.ljust(_MICROSECONDS, "0")
        try:
            return datetime.fromisoformat(padded + "+00:00")
        except ValueError:
            return UNREADABLE

    return property(read)


for _column in tables_for("tempus_").runs.c:
    setattr(JsonRow, _column.name, _moment(_column.name) if isinstance(_column.type, Moment) else None)
