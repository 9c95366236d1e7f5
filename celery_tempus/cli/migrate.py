"""`tempus migrate`."""

from __future__ import annotations

import click

from celery_tempus.cli import output
from celery_tempus.cli.session import Session, pass_session
from celery_tempus.store import migrate as migrations


@click.command()
@click.option(
    "--sql", is_flag=True, help="Print the statements for this kind of database, and connect to none."
)
@pass_session
def migrate(session: Session, sql: bool) -> None:
    """Create or upgrade the store's tables."""
    store = session.context.store
    if sql:
        click.echo(
            migrations.as_sql(store.connections.url.get_backend_name(), store.settings.table_prefix), nl=False
        )
    else:
        with output.progress("Migrating"):
            store.migrate()
        output.say(f"The store at {store} is up to date.")
