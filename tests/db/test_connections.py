import subprocess
import sys
import traceback
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import make_url
from sqlalchemy.exc import OperationalError

from celery_tempus.db.connections import Connections
from celery_tempus.db.store import Store
from celery_tempus.errors import StoreError, StoreUnavailable
from celery_tempus.settings import Settings
from tests.support.driver import Driver

FORKING = """
import gc, os, sys
from celery_tempus.settings import Settings
from celery_tempus.db.store import Store

store = Store(Settings(database_url=sys.argv[1]))

def write(who):
    for number in range(20):
        store.write(lambda tx: tx.insert(tx.tables.queues, [{"name": f"{who}{number}"}]))

write("before")
for child in "abc":
    if os.fork() == 0:
        write(child)
        store.close()
        gc.collect()
        sys.exit()
write("during")
assert [os.wait()[1] for _ in "abc"] == [0, 0, 0]
write("after")
print(len(store.read(lambda tx: tx.all(tx.tables.queues.select()))))
"""
on_servers = pytest.mark.parametrize("kind", ["postgresql", "mariadb"])


def test_parent_and_children_all_write_after_a_fork(database_url):
    done = subprocess.run([sys.executable, "-c", FORKING, database_url], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("120", "")


@on_servers
def test_a_cut_connection_is_replaced_unnoticed(shared_server, cleanup, kind):
    server = shared_server(kind)
    url = server.new_database()
    cleanup.callback(server.drop_database, url)
    with Driver(url) as driver:
        driver.save(every=60)
        server.cut_connections()
        assert driver.jobs.get("job").name == "job"
        server.cut_connections()
        assert [run.state for run in driver.tick(60)] == ["succeeded"]


@on_servers
def test_a_refused_login_is_reported_without_its_password(shared_server, kind):
    url = make_url(shared_server(kind).url_of("absent")).set(username="nobody", password="hunter2/@")
    with Driver(url) as driver, pytest.raises(StoreUnavailable, match="nobody") as caught:
        driver.jobs.list()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(driver.store.settings)


@pytest.mark.parametrize(
    "url",
    [
        "me:hunter2@host/db",
        "postgresql://me:hunter2/db",
        "postgresql://me:x@hunter2@host/db",
        "oracle://me:hunter2@host/db",
    ],
)
def test_an_unusable_url_is_refused_without_its_password(url):
    with pytest.raises(StoreError, match="tempus_database_url") as caught:
        Store(Settings(database_url=url))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_failed_write_leaves_nothing(driver):
    def fail(tx):
        tx.execute(tx.tables.jobs.delete())
        raise KeyError

    driver.save()
    with pytest.raises(KeyError):
        driver.store.write(fail)
    assert len(driver.jobs.list()) == 1


def test_a_shifted_clock_reaches_other_clients(database_url, cleanup):
    one, other = (Store(Settings(database_url=database_url)) for _ in range(2))
    cleanup.callback(one.close)
    cleanup.callback(other.close)
    before = one.now()
    one.shift_clock(timedelta(days=2))
    assert round((other.now() - before) / timedelta(days=1)) == 2


def test_reading_never_creates_the_default_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Driver(None) as driver:
        assert (driver.jobs.list(), driver.runs.list()) == ([], [])
        assert (driver.jobs.get("job"), driver.runs.get("id")) == (None, None)
        assert driver.jobs.sync([{"name": "job", "task": "work"}], dry_run=True).names("created") == ["job"]
        with pytest.raises(StoreError, match="tempus_database_url"):
            driver.jobs.run("job")
        assert list(tmp_path.iterdir()) == []
        driver.save()
        assert (tmp_path / "tempus.sqlite3").exists()
        assert (
            driver.store.read(lambda tx: tx.connection.exec_driver_sql("PRAGMA journal_mode").scalar())
            == "wal"
        )


def modes_in(folder):
    return [file.stat().st_mode & 0o777 for file in folder.iterdir()]


@pytest.mark.parametrize("url", [None, "sqlite:///named.sqlite3"])
def test_a_new_file_is_for_its_owner_alone(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    with Driver(url) as driver:
        driver.save()
        assert modes_in(tmp_path) == [0o600] * 3


@pytest.mark.parametrize(
    ("url", "before", "after"),
    [(None, 0o644, 0o600), (None, 0o660, 0o660), ("sqlite:///tempus.sqlite3", 0o644, 0o644)],
)
def test_an_existing_file_keeps_a_mode_that_was_chosen(tmp_path, monkeypatch, url, before, after):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tempus.sqlite3").touch()
    (tmp_path / "tempus.sqlite3").chmod(before)
    with Driver(url) as driver:
        driver.save()
        assert modes_in(tmp_path) == [after] * 3


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_call_that_postgresql_does_not_answer_times_out(database_url, monkeypatch):
    monkeypatch.setattr("celery_tempus.db.dialects.postgresql.CALL_TIMEOUT", 1)
    with closing(Connections(database_url, {})) as connections:
        with pytest.raises(OperationalError, match="no answer within 1 s"), connections.connect() as slow:
            slow.exec_driver_sql("SELECT pg_sleep(5)")
        with connections.connect() as connection:
            assert connection.exec_driver_sql("SELECT 7").scalar() == 7
