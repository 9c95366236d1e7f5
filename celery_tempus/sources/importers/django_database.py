"""Reading django-celery-beat's tables without Django."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from celery_tempus.db.connections import Connections
from celery_tempus.db.dialects import LOCK_TIMEOUT
from celery_tempus.errors import InvalidInput, StoreError
from celery_tempus.model.text import describe_error

KINDS = ("interval", "crontab", "solar", "clocked")  # in the order in which a task's schedule is looked for
_PREFIX = "django_celery_beat_"

Record = dict[str, Any]


def read_tasks(source: str, notices: list[str]) -> list[Record]:
    """Each task's row, with its schedule's row under the schedule's kind. Old releases have fewer columns.

    What the database holds beside them is added to `notices`.
    """
    url = _url(source)
    try:
        with _connect(url) as connection:
            elsewhere = _other_schemas(connection, f"{_PREFIX}periodictask")
            if not inspect(connection).has_table(f"{_PREFIX}periodictask"):
                hint = elsewhere or "Is it Django's database?"
                raise InvalidInput(f"The source has no table {_PREFIX}periodictask. {hint}")
            notices += [elsewhere] if elsewhere else []
            tasks = _rows(connection, "periodictask")
            for kind in KINDS:
                if users := [task for task in tasks if task.get(f"{kind}_id") is not None]:
                    schedules = {row["id"]: row for row in _rows(connection, f"{kind}schedule")}
                    for task in users:
                        task[kind] = schedules.get(task[f"{kind}_id"])
            return tasks
    except StoreError as error:
        raise InvalidInput(str(error).replace("tempus_database_url", "The source", 1)) from None
    except InvalidInput:
        raise
    except (SQLAlchemyError, TypeError, ValueError, OSError) as error:  # drivers refuse options in many ways
        cause = describe_error(getattr(error, "orig", None) or error).splitlines()[0]
        cause = cause.replace(url.password, "***") if url.password else cause
        raise InvalidInput(f"The source database cannot be read: {cause}") from None


def _other_schemas(connection: Connection, table: str) -> str | None:
    """Name the schemas that have this table too, as each tenant's has under django-tenants."""
    if connection.dialect.name != "postgresql":
        return None
    found = text(
        "SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
        "WHERE relname = :table AND NOT pg_table_is_visible(pg_class.oid) ORDER BY nspname"
    )
    names = connection.scalars(found, {"table": table}).all()
    if not names:
        return None
    return (
        f"These schemas have a table of periodic tasks that was not read: {', '.join(names)}. "
        "To import one, add ?options=-csearch_path=NAME to the URL."
    )


def _url(source: str) -> URL:
    try:
        return make_url(source)
    except (ArgumentError, ValueError):
        if "://" not in source and len(source) < 256 and Path(source).is_file():
            return URL.create("sqlite", database=source)
        raise InvalidInput(
            "The source is neither a SQLite file nor a database URL such as postgresql://user@host/name."
        ) from None


@contextmanager
def _connect(url: URL) -> Iterator[Connection]:
    if url.get_backend_name() != "sqlite":
        with closing(Connections(url, {})) as connections, connections.connect() as connection:
            yield connection
        return
    # The store's own connections would create the file, and switch it to WAL.
    file = Path(url.database or "").expanduser().absolute()
    if not file.is_file():
        raise InvalidInput(f"There is no SQLite file at {file}.")
    engine = create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=LOCK_TIMEOUT),
        poolclass=NullPool,
    )
    with engine.connect() as connection:
        yield connection


def _rows(connection: Connection, table: str) -> list[Record]:
    found = connection.exec_driver_sql(f"SELECT * FROM {_PREFIX}{table} ORDER BY id")
    return [dict(row) for row in found.mappings()]
