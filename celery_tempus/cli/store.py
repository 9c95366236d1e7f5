"""`tempus migrate` and `tempus rename-app`, which work on the store as a whole."""

from __future__ import annotations

import click

from celery_tempus.cli import output
from celery_tempus.cli.session import Session, confirm, pass_session, yes_option
from celery_tempus.db import migrate as migrations
from celery_tempus.db import store_info
from celery_tempus.engine.cluster import replicas
from celery_tempus.errors import InvalidInput
from celery_tempus.model.text import as_name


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


@click.command("rename-app")
@click.argument("name")
@yes_option
@pass_session
def rename_app(session: Session, name: str, yes: bool) -> None:
    """Move the store to the app's new name.

    NAME is the first argument of `Celery(...)`.

    Beats of the old name stand by from then on. Jobs that only their code declares are retired.
    """
    if not name.strip():
        raise InvalidInput("The app's new name is empty.")
    store, name = session.context.store, as_name(name)
    before = store.read(store_info.read).app
    if before is None:
        raise InvalidInput(f"The store at {store} belongs to no app yet. The first beat to use it keeps it.")
    if before != name:
        confirm(
            f"The store belongs to {before!r}, whose beats will stop scheduling. Move it to {name!r}?", yes
        )
        store.write(replicas.hand_over, name)
    output.say(f"The store at {store} belongs to the app {name!r}.")
