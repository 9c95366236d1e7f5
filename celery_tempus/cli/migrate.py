"""`tempus migrate`."""

from __future__ import annotations

import click

from celery_tempus.cli import output
from celery_tempus.cli.session import Session, pass_session
from celery_tempus.db import migrate as migrations


@click.command()
@click.option(
    "--sql", is_flag=True, help="Print the statements for this kind of database, and connect to none."
)
@click.option(
    "--from",
    "since",
    type=click.Choice(migrations.OLDER_REVISIONS),
    help="With --sql, upgrade a store that has this revision. 0.1.0 made 0001.",
)
@pass_session
def migrate(session: Session, sql: bool, since: str | None) -> None:
    """Create or upgrade the store's tables."""
    if since and not sql:
        raise click.UsageError("--from needs --sql. Without both, the store's own revision is used.")
    store = session.context.store
    if sql:
        backend = store.connections.url.get_backend_name()
        click.echo(migrations.as_sql(backend, store.settings.table_prefix, since), nl=False)
    else:
        with output.progress("Migrating"):
            store.migrate()
        output.say(f"The store at {store} is up to date.")
