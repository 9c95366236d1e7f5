"""Brings the schema up to date. Alembic is imported only when there is something to do."""

from __future__ import annotations

import io
import logging
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, column, inspect, select, table
from sqlalchemy.exc import DBAPIError

from celery_tempus.db import types
from celery_tempus.db.dialects import Dialect
from celery_tempus.db.dialects.base import LOCK_TIMEOUT, TABLE_LOCK_TIMEOUT
from celery_tempus.errors import StoreError, StoreUnavailable
from celery_tempus.settings import Settings

if TYPE_CHECKING:
    from alembic.config import Config

# Revisions are numbered, so that a release can tell a newer store from an older one.
HEAD = 2
OLDER_REVISIONS = [f"{number:04}" for number in range(1, HEAD)]
_ALEMBIC_IN_USE = threading.Lock()  # it keeps the running migration in module globals

# Revision 0001 is never edited, and it imports the column types under this name.
sys.modules["celery_tempus.store.types"] = types


def version_table(prefix: str) -> str:
    return f"{prefix}alembic_version"


def schema_of(connection: Connection) -> str | None:
    schema: str | None = connection.get_execution_options().get("schema_translate_map", {}).get(None)
    return schema


def ensure(connection: Connection, dialect: Dialect, settings: Settings, may_migrate: bool) -> None:
    """Upgrade the schema if it is out of date, or raise StoreError if migrating is not allowed."""
    prefix = settings.table_prefix
    if revision_of(connection, prefix) >= HEAD:
        return
    if not (may_migrate or settings.auto_migrate):
        raise StoreError(
            "The store's tables are missing or out of date, and tempus_auto_migrate is off. "
            "Run `celery -A app tempus migrate`."
        )
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            _upgrade(connection, dialect, prefix)
            return
        except DBAPIError as error:
            if not dialect.is_lock_timeout(error):
                raise
        if time.monotonic() > deadline:
            raise StoreUnavailable(
                "The store cannot be upgraded yet: a long transaction, such as a backup, holds its tables."
            )
        time.sleep(TABLE_LOCK_TIMEOUT)  # for those who have queued up behind us


def _upgrade(connection: Connection, dialect: Dialect, prefix: str) -> None:
    logging.getLogger("alembic.runtime.plugins").setLevel(logging.WARNING)  # lists its own parts at import
    from alembic import command

    with dialect.migrating(connection, prefix):
        if revision_of(connection, prefix) < HEAD:
            config = alembic_config(prefix)
            config.attributes["connection"] = connection
            with _ALEMBIC_IN_USE:
                command.upgrade(config, "head")


def as_sql(backend: str, prefix: str, since: str | None = None) -> str:
    """The statements that make the tables in an empty database, or upgrade them from the revision `since`."""
    from alembic import command

    config = alembic_config(prefix)
    config.set_main_option("sqlalchemy.url", f"{backend}://")
    config.output_buffer = script = io.StringIO()
    if since and backend == "postgresql":
        script.write(f"SET lock_timeout = '{TABLE_LOCK_TIMEOUT}s';\n\n")
    with _ALEMBIC_IN_USE:
        command.upgrade(config, f"{since}:head" if since else "head", sql=True)
    return "".join(f"{line.rstrip()}\n" for line in script.getvalue().rstrip().splitlines())


def check_readable(oldest_reader: int) -> None:
    """Raise StoreError if a newer release has changed the schema in a way that this one cannot use."""
    if oldest_reader > HEAD:
        raise StoreError(
            f"A newer celery-tempus has changed the store in a way that this one cannot use "
            f"(it needs revision {oldest_reader}, this release has {HEAD}). Upgrade this process."
        )


def alembic_config(prefix: str) -> Config:
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent / "revisions").replace("%", "%%"))
    config.attributes["prefix"] = prefix
    return config


def revision_of(connection: Connection, prefix: str) -> int:
    name, schema = version_table(prefix), schema_of(connection)
    if not inspect(connection).has_table(name, schema):
        return 0
    return int(connection.scalar(select(column("version_num")).select_from(table(name, schema=schema))) or 0)
