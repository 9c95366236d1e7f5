from datetime import timedelta, timezone
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from dateutil import tz

from celery_tempus.errors import InvalidInput
from celery_tempus.settings import app_zone, read_settings


def app_with(namespace=None, **settings):
    app = Celery(set_as_current=False)
    app.config_from_object(SimpleNamespace(**settings), namespace=namespace)
    return app


def test_defaults():
    settings = read_settings(app_with())
    assert (settings.database_url, settings.table_prefix, settings.auto_migrate) == (None, "tempus_", True)
    assert settings.grace == timedelta(seconds=10)


def test_the_environment_fills_in_what_the_app_leaves_unset(monkeypatch):
    given = {"AUTO_MIGRATE": "false", "GRACE": "90", "ENGINE_OPTIONS": '{"echo": true}', "TABLE_PREFIX": "e_"}
    for name, value in given.items():
        monkeypatch.setenv(f"TEMPUS_{name}", value)
    settings = read_settings(app_with(tempus_table_prefix="app_"))
    assert (settings.auto_migrate, settings.grace.seconds, settings.table_prefix) == (False, 90, "app_")
    assert settings.engine_options == {"echo": True}


def test_djangos_namespace_is_read():
    app = app_with("CELERY", CELERY_TEMPUS_DATABASE_URL="sqlite:///a", CELERY_TEMPUS_AUTO_MIGRATE=False)
    settings = read_settings(app)
    assert (settings.database_url, settings.auto_migrate) == ("sqlite:///a", False)


@pytest.mark.parametrize(
    ("name", "value"),
    [("table_prefix", "a b"), ("grace", 0), ("auto_migrate", "maybe"), ("engine_options", '{"hunter2')],
)
def test_a_bad_setting_is_named_and_its_value_is_not_shown(name, value):
    with pytest.raises(InvalidInput, match=f"tempus_{name}") as caught:
        read_settings(app_with(**{f"tempus_{name}": value}))
    assert "hunter2" not in str(caught.value)


def test_celerys_censored_view_hides_the_password():
    shown = app_with(tempus_database_url="postgresql://me:hunter2@host/db").conf.humanize(censored=True)
    assert "tempus_database_url" in shown
    assert "hunter2" not in shown


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        (timezone(timedelta(hours=3)), "Etc/GMT-3"),
        (timezone.utc, "UTC"),
        (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"),
        (tz.gettz("Asia/Tokyo"), "Asia/Tokyo"),
    ],
)
def test_the_apps_zone_may_be_an_object(zone, name):
    assert app_zone(Celery(set_as_current=False, timezone=zone)) == name


def test_a_zone_without_a_name_is_refused():
    with pytest.raises(ValueError, match="The setting timezone"):
        app_zone(Celery(set_as_current=False, timezone=timezone(timedelta(hours=5.5))))
