from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, make_url

from celery_tempus.schedules import Solar
from tests.sources.importers.checks import changes, instants, start_beat, times
from tests.support.driver import START, at

HOUR = 3600


def test_tasks_fire_as_they_did(database_url, peer, driver, run_import):
    due = peer("write_django.py", database_url, START.isoformat())
    file = Path(make_url(database_url).database)
    before = file.is_file() and file.read_bytes()

    dry = run_import("django-celery-beat", database_url, "--dry-run", code=3)
    assert "+ friday-13" in dry.stdout
    assert "hunter2" not in dry.output
    assert not driver.store.exists
    driver.store.migrate()  # a store that does not exist yet tells the real time

    result = run_import("django-celery-beat", database_url, "--json", code=3)
    refused = {name: change["error"] for name, change in changes(result).items() if change["error"]}
    assert refused.keys() == {"bad-args", "bad-cron"}
    assert "args: cannot be read as JSON" in refused["bad-args"]
    assert "never occurs" in refused["bad-cron"]
    assert "not imported" in changes(result)["celery.backend_cleanup"]["note"]
    assert before == (file.is_file() and file.read_bytes())

    jobs = {job.name: job for job in driver.jobs}
    assert "celery.backend_cleanup" not in jobs
    assert {name: instants(jobs[name]) for name in due} == {name: times(each) for name, each in due.items()}
    assert {(job.overlap, job.source) for job in jobs.values()} == {("allow", None)}
    paused = {name for name, job in jobs.items() if job.paused}
    assert paused == {"disabled", "once-done", "clocked-done", "clocked-expired"}
    full = jobs["full"]
    assert (full.args, full.kwargs, full.description) == ([1, "é"], {"password": "hunter2"}, "All of it")
    assert (full.queue, full.priority, full.expires) == ("reports", 0, timedelta(seconds=90))
    assert full.options == {"routing_key": "key", "headers": {"team": "a", "periodic_task_name": "full"}}
    assert jobs["sunrise"].schedule == (Solar("sunrise", 48.85, 2.35),)
    assert instants(jobs["later"]) == [at(5.5 * HOUR), at(6.5 * HOUR)]
    assert jobs["never-run"].next_run_at == at(0.75 * HOUR)

    driver.move_to(60)
    again = changes(run_import("django-celery-beat", database_url, "--json", code=3))
    assert {again[name]["action"] for name in jobs} == {"unchanged"}
    assert [name for name in jobs if again[name]["note"]] == []
    assert {job.name: job.model_dump() for job in driver.jobs} == {
        name: job.model_dump() for name, job in jobs.items()
    }

    start_beat(driver, {"static": {"task": "work", "schedule": 600}})
    static = driver.jobs.get("static")
    assert (static.origin, static.next_run_at) == ("beat_schedule", at(500))

    driver.jobs.resume("clocked-done")
    fired = Counter(run.job for hours in (0.5, 1.5, 2, 5.5) for run in driver.tick(hours * HOUR))
    assert {name: fired[name] for name in jobs if name.startswith(("once", "clocked", "later"))} == {
        "once": 1,
        "clocked": 1,
        "clocked-owed": 1,
        "later": 1,
        "once-done": 0,
        "clocked-done": 0,
        "clocked-expired": 0,
    }


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("sqlite:///{folder}/missing.db", "no SQLite file"),
        ("{folder}/empty.db", "no table"),
        ("{folder}/text.db", "not a database"),
        ("me:hunter2@nowhere", "neither"),
        ("oracle://me:hunter2@127.0.0.1:{port}/shop", "The source names 'oracle'"),
        ("postgres://me:hunter2@127.0.0.1:{port}/shop", "cannot be read"),
        ("mysql://me:hunter2@127.0.0.1:{port}/shop", "cannot be read"),
        ("mysql://me:a@hunter2@127.0.0.1:{port}/shop", "%40"),
    ],
)
def test_a_bad_source_is_explained_without_its_password(source, message, run_import, tmp_path, closed_port):
    (tmp_path / "empty.db").touch()
    (tmp_path / "text.db").write_text("words " * 100)
    result = run_import("django-celery-beat", source.format(folder=tmp_path, port=closed_port), code=1)
    assert message in result.stderr
    assert "hunter2" not in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty.db", "text.db"]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_without_use_tz_a_wall_time_is_read_as_utc(database_url, peer, driver, run_import):
    peer("write_django.py", database_url, START.isoformat())
    driver.store.migrate()
    run_import("django-celery-beat", database_url, "--naive-timezone", "Asia/Shanghai", code=3)
    assert driver.jobs.get("clocked").next_run_at == at(2 * HOUR + 8 * HOUR)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_the_report_names_other_schemas_and_overdue_tasks(database_url, peer, driver, run_import):
    peer("write_django.py", database_url, START.isoformat())
    tasks = "django_celery_beat_periodictask"
    engine = create_engine(make_url(database_url).set(drivername="postgresql+psycopg"), poolclass=NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql(f"""
            INSERT INTO django_celery_beat_intervalschedule (id, every, period) VALUES (999, 30, 'days');
            UPDATE {tasks} SET interval_id = 999, last_run_at = '{START - timedelta(days=31)}'
                WHERE name = 'never-run';
            UPDATE {tasks} SET last_run_at = '{START - timedelta(days=800)}' WHERE name = 'friday-13';
            CREATE SCHEMA acme;
            CREATE TABLE acme.{tasks} (LIKE {tasks})
        """)
    driver.store.migrate()
    result = run_import("django-celery-beat", database_url, "--json", code=3)
    assert "was not read: acme." in result.stderr
    notes = {name: change["note"] or "" for name, change in changes(result).items()}
    assert ["overdue" in notes[name] for name in ("friday-13", "later", "disabled")] == [True, False, False]
    assert f"next runs at {START + timedelta(days=29):%Y-%m-%d %H:%M}" in notes["never-run"]

    of_acme = run_import("django-celery-beat", f"{database_url}?options=-csearch_path=acme", "--json")
    assert (changes(of_acme), "was not read: public." in of_acme.stderr) == ({}, True)


def test_an_entry_may_have_a_description_and_be_disabled(driver):
    start_beat(driver, {"job": {"task": "work", "schedule": 60, "description": "Why", "enabled": False}})
    assert (driver.jobs.get("job").description, driver.jobs.get("job").paused) == ("Why", True)
