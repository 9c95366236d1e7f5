"""`tempus doctor`, on the app of the test's own process and once as the real command."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import pytest
from celery import Celery
from celery.schedules import BaseSchedule, crontab, solar
from click.testing import CliRunner
from sqlalchemy import create_engine, inspect

from celery_tempus import Scheduler, Tempus, scheduled
from celery_tempus.cli.main import tempus
from celery_tempus.engine.cluster import queues, replicas
from tests.cli.terminal import shell
from tests.support.waiting import wait_for
from tests.testing.tasks import named_task


class NeverAsked(BaseSchedule):
    def is_due(self, last_run_at):
        raise AssertionError


class Reserving(Scheduler):
    def reserve(self, entry):
        return entry


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Celery("shop", broker="memory://", set_as_current=False) as app:
        app.conf.result_expires = None
        named_task(app, name="work")(lambda number=0: None)
        yield app


def doctor(app, code=0):
    holder = type("Holder", (), {"app": app})
    result = CliRunner().invoke(tempus, ["doctor", "--json"], obj=holder, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def test_each_entry_is_set_beside_stock_beat_and_nothing_is_created(app, tmp_path):
    schedules = {"noon": crontab(0, 12), "often": 90, "dawn": solar("sunrise", 52, 13), "own": NeverAsked()}
    app.conf.beat_schedule = {name: {"task": "work", "schedule": when} for name, when in schedules.items()}
    app.conf.timezone = "Asia/Tokyo"
    scheduled("@daily", name="declared")(app.tasks["work"])
    scheduled("@daily", name="workflow", max_runs=2)(app.tasks["work"].si() | app.tasks["work"].si())
    report = doctor(app)

    entries = {entry["name"]: entry for entry in report["entries"]}
    for name in ("noon", "often", "dawn"):
        ours, stock = (
            [datetime.fromisoformat(at.replace("Z", "+00:00")) for at in entries[name][side]]
            for side in ("ours", "stock")
        )
        assert len(ours) == 3
        assert all(
            abs(mine - theirs) < timedelta(seconds=2) for mine, theirs in zip(ours, stock, strict=True)
        )
    assert entries["noon"]["ours"][0].endswith("T03:00:00Z")
    assert (entries["own"]["ours"], entries["declared"]["stock"]) == (None, None)
    assert len(entries["workflow"]["ours"]) == 2
    assert [line for line in report["differences"] if line.startswith("'")] == [
        "'own' stays in code, so only a beat that declares it fires it."
    ]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("url", [None, "sqlite:///tempus.sqlite3"])
def test_it_leaves_an_existing_sqlite_file_as_it_is(app, tmp_path, url):
    app.conf.tempus_database_url = url
    file = tmp_path / "tempus.sqlite3"
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("CREATE TABLE orders (id)")
    file.chmod(0o644)
    before = file.read_bytes(), file.stat().st_mode
    assert "do not exist yet" in doctor(app)["store"]
    assert (file.read_bytes(), file.stat().st_mode) == before


def test_it_names_a_clock_change_at_which_stock_beat_differs(app):
    app.conf.timezone = "Europe/Berlin"
    app.conf.beat_schedule = {"in the gap": {"task": "work", "schedule": crontab(30, 2)}}
    [line] = [line for line in doctor(app)["differences"] if "in the gap" in line]
    assert "where stock beat fires" in line


def test_each_problem_is_named(app):
    app.conf.update(
        beat_scheduler=Reserving, tempus_auto_migrate=False, broker_url="nonsense://user:hunter2@"
    )
    app.conf.beat_schedule = {
        "unscheduled": {"task": "work"},
        "overfed": {"task": "work", "schedule": 5, "args": [1, 2]},
    }
    report = doctor(app, code=1)
    causes = (
        "auto_migrate is off",
        "broker cannot be used",
        "no schedule",
        "Reserving.reserve",
        "do not fit",
    )
    assert [cause in problem for cause, problem in zip(causes, report["problems"], strict=True)] == [True] * 5
    assert "hunter2" not in json.dumps(report)


def test_a_refused_setting_is_a_problem(app):
    app.conf.tempus_grace = "soon"
    assert "tempus_grace" in doctor(app, code=1)["problems"][0]


def test_it_migrates_nothing_and_knows_another_apps_store(app, database_url, cleanup):
    app.conf.tempus_database_url = database_url
    engine = create_engine(Tempus(app).store.connections.url)
    cleanup.callback(engine.dispose)
    inspect(engine).get_table_names()  # which makes SQLite's file
    assert "do not exist yet" in doctor(app)["store"]
    assert inspect(engine).get_table_names() == []

    Tempus(app).store.write(replicas.join, replicas.Identity("id", "host:1", "bank"), {})
    assert "belongs to the app 'bank'" in doctor(app, code=1)["problems"][0]


def test_the_command_tells_tracked_queues_from_those_of_plain_workers(cluster):
    entry = {"task": "shop.work", "schedule": 60, "options": {"queue": "idle"}}
    cluster.write_app(beat_schedule={"job": entry})
    cluster.write_app(name="plain", tempus=False)
    cluster.worker("-Q", "old", app="plain", pool="solo", wait=False)
    cluster.worker(pool="solo")
    cluster.processes[0].wait_for_log(" ready.")
    wait_for(lambda: cluster.tempus.store.read(queues.tracking).covers("celery"), "the worker to register")
    printed = " ".join(shell("celery -A shop tempus doctor", cluster.folder).stdout.split())
    for part in (
        "celery yes its workers have Tempus",
        "idle no no worker with Tempus",
        "old no a worker without Tempus",
        "published once, also if beat dies",
        "No problem found.",
    ):
        assert part in printed
