from datetime import timedelta
from types import SimpleNamespace

import pytest
from celery import Celery

from celery_tempus.errors import InvalidInput
from celery_tempus.settings import read_settings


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
