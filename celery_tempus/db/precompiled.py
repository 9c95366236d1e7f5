"""Runs a large statement as text. Finding it in SQLAlchemy's cache would take as long as running it."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

from celery_tempus.db.transaction import Tx


@lru_cache(maxsize=128)
def _compile(
    statement: Any, dialect: Any, schema: str | None
) -> tuple[str, dict[str, Any], list[str] | None]:
    translation = {"schema_translate_map": {None: schema}, "render_schema_translate": True} if schema else {}
    compiled = statement.compile(dialect=dialect, **translation)
    return str(compiled), compiled.params, compiled.positiontup


def scalar(tx: Tx, statement: Any, parameters: Mapping[str, Any]) -> Any:
    """Run a prebuilt statement whose parameters are text, numbers or times, and whose value is text."""
    connection = tx.connection
    schema = connection.get_execution_options().get("schema_translate_map", {}).get(None)
    text, constants, order = _compile(statement, connection.dialect, schema)
    given = {**constants, **{name: _stored(value) for name, value in parameters.items()}}
    return connection.exec_driver_sql(text, tuple(map(given.get, order)) if order else given).scalar()


def _stored(value: Any) -> Any:
    return value.astimezone(timezone.utc).replace(tzinfo=None) if isinstance(value, datetime) else value
