"""`tempus rename-app`."""

from __future__ import annotations

import click

from celery_tempus.cli import output
from celery_tempus.cli.session import Session, confirm, pass_session, yes_option
from celery_tempus.db import store_info
from celery_tempus.engine.cluster import replicas
from celery_tempus.errors import InvalidInput
from celery_tempus.model.text import as_name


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
