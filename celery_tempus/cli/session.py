"""What a command works on, opened when it is first needed, and the options that commands share."""

from __future__ import annotations

import getpass
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any, cast

import click
from celery import Celery
from celery.app.utils import find_app

from celery_tempus.admin import Admin
from celery_tempus.admin.known_tasks import own_tasks, unknown_tasks
from celery_tempus.cli import output
from celery_tempus.context import Context
from celery_tempus.errors import InvalidInput
from celery_tempus.model.access import operator
from celery_tempus.model.fields import did_you_mean
from celery_tempus.model.text import describe_error

SOME_REFUSED = 3
DID_NOT_SUCCEED = 4
_MAX_WARNINGS = 10

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def limit_option(default: int) -> Callable[[Any], Any]:
    return click.option(
        "--limit",
        type=click.IntRange(min=0),
        default=default,
        help="At most this many; 0 for all.",
        show_default=True,
    )


class Session:
    """The app and the store or URL that the global options name."""

    def __init__(self, app: Celery | None, options: dict[str, Any]) -> None:
        self._app = app
        self._options = options

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *error: object) -> None:
        if "local_admin" in vars(self):
            self._warn_if_no_store()
        if "context" in vars(self):
            self.context.close()

    @cached_property
    def context(self) -> Context:
        if self._options["url"]:
            raise click.UsageError(
                "This command needs the store itself: give -A or --database, and no --url."
            )
        app = self._app or Celery(set_as_current=False)
        try:
            app = find_app(self._options["app"]) if self._options["app"] else app
            app.conf.get("timezone")  # loads the configuration, which may be broken too
        except Exception as error:
            raise InvalidInput(f"The app cannot be loaded: {describe_error(error)}") from None
        if self._options["database"]:
            app.conf.tempus_database_url = self._options["database"]
            if app.namespace:
                app.conf[f"{app.namespace}_TEMPUS_DATABASE_URL"] = self._options["database"]
        return Context.of(app)

    @cached_property
    def admin(self) -> Admin:
        """The `Admin` of the store, or with `--url` its stand-in."""
        if not self._options["url"]:
            return self.local_admin
        try:
            from celery_tempus.cli.remote import RemoteAdmin
        except ImportError:
            raise InvalidInput("--url needs httpx. Install it: pip install httpx") from None
        return cast(Admin, RemoteAdmin(self._options["url"], self._options["key"]))

    @cached_property
    def local_admin(self) -> Admin:
        """The `Admin` of the store, for commands that do not work with `--url`."""
        user = "someone"
        with suppress(KeyError, OSError):  # a container's user may have no name
            user = getpass.getuser()
        return Admin(self.context, operator(f"{user}@{socket.gethostname()}"))

    def admin_with_tasks(self) -> Admin:
        """Return `admin` after importing the app's tasks, so that arguments are checked against them."""
        if not self._options["url"]:
            self._import_tasks()
        return self.admin

    def context_with_tasks(self) -> Context:
        """Return the context of an app that is loaded as beat loads it."""
        if not (self._app or self._options["app"]):
            raise click.UsageError("This command reads the app: give -A.")
        self._import_tasks()
        self.context.app.finalize()
        return self.context

    def _import_tasks(self) -> None:
        loader = self.context.app.loader
        try:
            loader.import_default_modules()
        except Exception as error:
            raise InvalidInput(f"The app's tasks cannot be loaded: {describe_error(error)}") from None

    def check_job(self, name: str) -> None:
        """Raise NotFound for a name that is neither a job's nor in the history, and so is likely a typo."""
        if not self.admin.runs.page(job=name, limit=1).items:
            self.admin.jobs.show(name)

    def warn_of_unknown(self, tasks: Iterable[str]) -> None:
        """Warn of tasks that the app lacks. It is no error, since another app's worker may have them."""
        has_app = (self._app or self._options["app"]) and not self._options["url"]
        known = own_tasks(self.context.app) if has_app else []
        for task in unknown_tasks(tasks, known)[:_MAX_WARNINGS]:
            click.echo(f"The task {task!r} is not known here{did_you_mean(task, known) or '.'}", err=True)

    def warn_if_no_beat(self) -> None:
        if not self.admin.overview.cluster().scheduler_alive:
            click.echo("No beat is running, so nothing happens until one starts.", err=True)

    def _warn_if_no_store(self) -> None:
        """Warn of a missing SQLite file, which reads as empty and must not pass for "nothing ran"."""
        if not self.context.store.exists:
            hint = "Run this in beat's folder, or name its store with tempus_database_url or --database."
            click.echo(f"There is no store at {self.context.store}. {hint}", err=True)


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Join decorators into one, in the order in which they would stand above a function."""
    return lambda command: reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


pass_session = click.make_pass_decorator(Session)
# Gives a command its session, and the --json that `output.present` obeys.
json_command = stacked(output.json_option, pass_session)


def confirm(question: str, yes: bool) -> None:
    """Ask before a change, and exit unless the answer is yes."""
    with suppress(click.Abort):  # also raised where nobody is there to answer
        if yes or click.confirm(question, err=True):
            return
    raise click.ClickException("Nothing was changed. To go ahead without being asked, give --yes.")
