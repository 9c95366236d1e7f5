"""Alembic's entry point. The version table is our own, so an app's Alembic can share the database."""

from typing import Any

from alembic import context
from sqlalchemy import create_engine

from celery_tempus.db.migrate import schema_of, version_table
from celery_tempus.db.tables import tables_for

config = context.config
prefix = config.attributes.setdefault("prefix", "tempus_")
url = config.get_main_option("sqlalchemy.url") or ""


def run(**options: Any) -> None:
    context.configure(
        version_table=version_table(prefix), target_metadata=tables_for(prefix).metadata, **options
    )
    with context.begin_transaction():
        context.run_migrations()


if context.is_offline_mode():
    run(url=url, literal_binds=True)
elif (given := config.attributes.get("connection")) is not None:
    run(connection=given, version_table_schema=schema_of(given))
else:
    with create_engine(url).begin() as connection:
        run(connection=connection)
