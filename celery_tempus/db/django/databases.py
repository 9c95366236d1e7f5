"""Turns an entry of Django's DATABASES into the store's own connections."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from sqlalchemy import URL

from celery_tempus.db.dialects import dialect_for
from celery_tempus.errors import StoreError
from celery_tempus.settings import Settings

# How Django converts values. SQLAlchemy expects the driver's own way.
_CONVERSIONS = ("context", "cursor_factory", "conv")
_DRIVERS = {
    "psycopg": "postgresql+psycopg",
    "psycopg2": "postgresql+psycopg2",
    "MySQLdb": "mysql+mysqldb",
    "pymysql": "mysql+pymysql",
    "sqlite3": "sqlite",
}


def driver_of(database: Any) -> str | None:
    """Return SQLAlchemy's name for the driver of one of Django's connections, if the store can use it."""
    module = getattr(database, "Database", None)
    return _DRIVERS.get(module.__name__.partition(".")[0]) if module else None


def with_djangos_database(settings: Settings) -> Settings:
    """Give the settings Django's database, unless they name one."""
    alias = settings.django_database
    if alias not in connections:
        raise StoreError(f"tempus_django_database is {alias!r}, which is not in Django's DATABASES.")
    if settings.database_url:
        return settings
    database = connections[alias]
    driver, entry = driver_of(database), database.settings_dict
    if driver is None:
        raise StoreError(
            f"Django's database {alias!r} is not PostgreSQL, MariaDB, MySQL or SQLite. "
            "Name another in tempus_django_database or tempus_database_url."
        )
    if driver == "sqlite":
        return _with(settings, database_url=_file_beside(database))
    # It only describes the store in messages: `_connect` makes the connections.
    port = int(entry["PORT"]) if str(entry["PORT"]).isdigit() else None
    url = URL.create(driver, host=entry["HOST"].replace("@", "") or None, port=port, database=entry["NAME"])
    defaults = dialect_for(url).engine_options(url)["connect_args"]
    connect = partial(_connect, alias, defaults, settings.engine_options.get("connect_args", {}))
    options = {"creator": connect, **settings.engine_options}
    return _with(settings, database_url=url, engine_options=options)


def _with(settings: Settings, **changes: Any) -> Settings:
    changed: Settings = settings.model_copy(update=changes)
    return changed


def _file_beside(database: Any) -> URL | None:
    """In the site's own file, the writes of beat and the workers would make its transactions fail."""
    name = str(database.settings_dict["NAME"])
    if database.is_in_memory_db() or name.startswith("file:"):
        return None
    return URL.create("sqlite", database=str(Path(name).with_name("tempus.sqlite3")))


def _connect(alias: str, defaults: dict[str, Any], overrides: dict[str, Any]) -> Any:
    """Connect as Django would. Its backend is asked each time, since some make a short-lived password."""
    database = connections.create_connection(alias)
    try:
        given = database.get_connection_params()
    except ImproperlyConfigured as error:
        raise StoreError(f"Django's database {alias!r} cannot be used: {error}") from None
    arguments = {**defaults, **{name: value for name, value in given.items() if name not in _CONVERSIONS}}
    if database.vendor == "mysql":
        arguments["charset"] = defaults["charset"]  # that of Django 4.2 cannot hold every character
    connection = database.Database.connect(**{**arguments, **overrides})
    if role := database.settings_dict["OPTIONS"].get("assume_role"):
        with connection.cursor() as cursor:
            cursor.execute("SELECT set_config('role', %s, false)", [role])
        connection.commit()
    return connection
