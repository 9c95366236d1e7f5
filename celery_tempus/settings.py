"""The `tempus_*` settings. Defaults live here: Celery's `add_defaults` would beat a namespaced value."""

from __future__ import annotations

import json
import os
from datetime import timedelta
from typing import Annotated, Any

import tzlocal
from celery import Celery
from pydantic import BeforeValidator, Field

from celery_tempus.errors import InvalidInput
from celery_tempus.model.fields import Model, PositiveDuration, problems

DEFAULT_DATABASE_URL = "sqlite:///tempus.sqlite3"


def _json_if_text(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


class Settings(Model):
    database_url: Any = Field(default=None, repr=False)  # text, or SQLAlchemy's URL
    table_prefix: str = Field(default="tempus_", pattern=r"^[a-z][a-z0-9_]{0,29}$")
    engine_options: Annotated[dict[str, Any], BeforeValidator(_json_if_text)] = Field(default={}, repr=False)
    auto_migrate: bool = True
    grace: PositiveDuration = timedelta(seconds=10)
    worker_lease: PositiveDuration = Field(default=timedelta(seconds=20), ge=timedelta(seconds=2))


def read_settings(app: Celery) -> Settings:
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
    if zone:
        return str(zone)
    return "UTC" if app.conf.enable_utc else tzlocal.get_localzone_name() or "UTC"
