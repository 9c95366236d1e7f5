import pytest
from celery import _state

from celery_tempus.db.clock import Clock
from tests.cli.terminal import Terminal
from tests.support.driver import Driver


@pytest.fixture
def url(request, tmp_path, monkeypatch):
    """SQLite, unless the test uses `database_url` and so runs on all three. It works in an empty folder."""
    monkeypatch.chdir(tmp_path)
    if "database_url" in request.fixturenames:
        return request.getfixturevalue("database_url")
    return f"sqlite:///{tmp_path / 'store.sqlite3'}"


@pytest.fixture
def cli(url):
    return Terminal(url)


@pytest.fixture
def driver(url, cleanup):
    """On the database's clock, as the commands are."""
    return cleanup.enter_context(Driver(url, Clock()))


@pytest.fixture(autouse=True)
def no_tasks_of_other_tests(monkeypatch):
    """Celery gives each new app the tasks of all earlier ones, which the commands would take for known."""
    builtins = {add for add in _state._on_app_finalizers if add.__module__ == "celery.app.builtins"}
    monkeypatch.setattr(_state, "_on_app_finalizers", builtins)
