"""The `tempus_*` settings. Defaults live here: Celery's `add_defaults` would beat a namespaced value."""

from __future__ import annotations

import json
import os
from datetime import timedelta, timezone
from typing import Annotated, Any

import tzlocal
from celery import Celery
from pydantic import AfterValidator, BeforeValidator, Field

from celery_tempus.errors import InvalidInput
from celery_tempus.model.fields import Count, Model, PositiveDuration, listed, problems
from celery_tempus.schedules import get_zone

DEFAULT_DATABASE_URL = "sqlite:///tempus.sqlite3"


def _json_if_text(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def _split_if_text(value: Any) -> Any:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _check_url(url: str, *schemes: str) -> str:
    if url.partition("://")[0] not in schemes or not url.isprintable() or " " in url:
        raise ValueError(f"must be a URL that starts with {' or '.join(f'{name}://' for name in schemes)}")
    return url


def _redis_url_or_off(value: Any) -> str:
    if value in (False, "off"):
        return "off"
    if "password=" in str(value):
        raise ValueError("Celery would show a password in the query. Write it as ://:password@")
    return _check_url(str(value), "redis", "rediss", "redis+socket", "sentinel")


def _file_or_function(source: Any) -> Any:
    if not (isinstance(source, (str, os.PathLike)) or callable(source)):
        raise ValueError(f"takes files and functions that give jobs, not a {type(source).__name__}")
    return source


JobSource = Annotated[Any, AfterValidator(_file_or_function)]
Options = Annotated[dict[str, Any], BeforeValidator(_json_if_text)]
WebUrl = Annotated[str, AfterValidator(lambda url: _check_url(url, "http", "https"))]
MailUrl = Annotated[str, AfterValidator(lambda url: _check_url(url, "smtp", "smtps"))]
Port = Annotated[int, Field(ge=1, le=65535)]
Address = Annotated[str, Field(pattern=r"^[^\r\n]+@[^\r\n]+$")]


class Settings(Model):
    """The settings, without their `tempus_` prefix.

    Celery masks a setting by its name, so one that may hold a password has `database`, `secret` or `backend`
    in it.
    """

    database_url: Any = Field(default=None, repr=False)  # text, or SQLAlchemy's URL
    django_database: str = "default"
    table_prefix: str = Field(default="tempus_", pattern=r"^[a-z][a-z0-9_]{0,29}$")
    engine_options: Options = Field(default={}, repr=False)
    auto_migrate: bool = True
    grace: PositiveDuration = timedelta(seconds=10)
    worker_lease: PositiveDuration = Field(default=timedelta(seconds=20), ge=timedelta(seconds=2))
    jobs: Annotated[list[JobSource], BeforeValidator(lambda value: listed(_split_if_text(value)))] = []  # noqa: RUF012
    periodic_tasks: bool | None = None
    flower_open_when_unsure: bool = False
    keep_runs: PositiveDuration = timedelta(days=30)
    sync_backend: Annotated[str, BeforeValidator(_redis_url_or_off)] | None = Field(default=None, repr=False)
    sync_secret_options: Options = Field(default={}, repr=False)
    alert_after: PositiveDuration = timedelta(seconds=60)
    alert_streak: Count = 3
    workers_scale_to_zero: bool = False
    alert_mail_to: Annotated[list[Address], BeforeValidator(_split_if_text)] = []  # noqa: RUF012
    alert_mail_from: Address | None = None
    alert_mail_secret_url: MailUrl = Field(default="smtp://localhost", repr=False)
    alert_webhook_secret_url: WebUrl | None = Field(default=None, repr=False)
    heartbeat_secret_url: WebUrl | None = Field(default=None, repr=False)
    metrics_port: Port | None = None
    metrics_host: str = "127.0.0.1"
    metrics_jobs: int = Field(default=500, ge=0, le=100_000)
    probe_port: Port | None = None
    probe_host: str = "127.0.0.1"
    probe_timeout: PositiveDuration = Field(default=timedelta(seconds=120), ge=timedelta(seconds=2))


def read_settings(app: Celery) -> Settings:
    """Read each setting from the app's configuration, or else from its `TEMPUS_*` environment variable."""
    given = {}
    for field in Settings.model_fields:
        value = app.conf.get(f"tempus_{field}")
        if value in (None, ""):
            value = os.environ.get(f"TEMPUS_{field.upper()}")
        if value not in (None, ""):
            given[field] = value
    try:
        return Settings(**given)
    except ValueError as error:
        causes = "; ".join(f"tempus_{field}: {message}" for field, message in problems(error))
        raise InvalidInput(f"A setting is refused: {causes}") from None


def app_zone(app: Celery) -> str:
    """The IANA name of the zone in which Celery would read a `crontab`."""
    zone = app.conf.timezone
    if not zone:
        return "UTC" if app.conf.enable_utc else tzlocal.get_localzone_name() or "UTC"
    # dateutil's zones know their file.
    name = str(getattr(zone, "_filename", zone)).rpartition("zoneinfo/")[2]
    if isinstance(zone, timezone):
        hours = zone.utcoffset(None) / timedelta(hours=1)
        name = f"Etc/GMT{-hours:+g}" if hours else "UTC"  # these names have the opposite sign
    try:
        return get_zone(name).key
    except ValueError:
        raise InvalidInput(
            f"The setting timezone is {zone!r}. Give an IANA name, as 'Asia/Kolkata'."
        ) from None
