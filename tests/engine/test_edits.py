"""Edits that meet runs and instants already under way."""

import time
from datetime import datetime
from functools import partial

import pytest
from sqlalchemy import create_engine

from celery_tempus import At, Job
from celery_tempus.db.dialects.base import FROZEN_TIMEOUT
from celery_tempus.engine.cluster import replicas
from celery_tempus.engine.jobs import definitions, planning
from celery_tempus.engine.runs import recovery
from celery_tempus.errors import Conflict
from celery_tempus.model.job import BEAT_SCHEDULE, CODE, Declaration
from celery_tempus.schedules import InCode
from tests.support.driver import at, offsets, race


def test_a_one_shot_that_is_deleted_while_queued_and_saved_again_runs(driver):
    driver.save(schedule=At(at(10)))
    driver.move_to(10)
    driver.plan()
    driver.dispatch()
    driver.jobs.delete("job")
    driver.save(schedule=At(at(10)))
    assert [run.state for run in driver.tick(11)] == ["succeeded"]


@pytest.mark.parametrize(
    "edit",
    [{"schedule": "*/2 * * * *"}, {"timezone": "Asia/Tokyo"}, {"starts_at": at(900)}, {"ends_at": at(1)}],
)
def test_an_instant_that_was_due_just_before_an_edit_runs_as_it_was_defined(driver, edit):
    before = {"schedule": "2 0 * * *", "args": ["old"], "catch_up": "none"}
    driver.save(**before)
    driver.move_to(120.05)
    driver.save(**{**before, **edit, "args": ["new"]})
    driver.tick(120.1)
    assert [(run.planned_at, run.state, run.args) for run in driver.history()] == [
        (at(120), "succeeded", ["old"])
    ]


@pytest.mark.parametrize(
    ("catch_up", "ran"), [("all", [60, 120, 180, 300, 400]), ("latest", [400]), ("none", [])]
)
@pytest.mark.parametrize("how", ["save", "sync"])
def test_catch_up_judges_the_instants_before_an_edit_during_downtime(driver, catch_up, ran, how):
    def define(every):
        job = {"name": "job", "task": "work", "schedule": {"every": every}, "catch_up": catch_up}
        return driver.jobs.save(job) if how == "save" else driver.jobs.sync([job])

    define(60)
    driver.move_to(200)
    define(100)
    assert offsets(driver.tick(450)) == ran
    assert bool(driver.history(state="missed")) == (catch_up != "all")


def test_an_instant_of_the_new_schedule_from_before_the_edit_supersedes_nothing(driver):
    driver.save(schedule="0 3 * * *")
    driver.move_to(5 * 3600)
    driver.save(schedule="0 4 * * *")
    assert offsets(driver.tick(6 * 3600)) == [3 * 3600]


def test_an_edit_takes_no_instant_for_missed_while_a_beat_is_busy(driver):
    driver.save(every=60, catch_up="none")
    driver.move_to(100)
    me = replicas.Identity("busy", "busy", "driven")
    driver.store.write(replicas.join, me, {})
    driver.store.write(replicas.check_in, me, at(0), 0)
    driver.save(every=7, catch_up="none")
    assert offsets(driver.work(serving_since=0)) == [60]


@pytest.mark.parametrize(
    "edit", [lambda d: d.save(every=7, paused=True), lambda d: d.jobs.pause("job")], ids=["save", "pause"]
)
def test_a_pause_during_downtime_leaves_a_row_for_the_instants_that_it_drops(driver, edit):
    driver.save(every=60)
    driver.move_to(3600)
    edit(driver)
    [row] = driver.history()
    assert (row.state, row.planned_at, row.missed_until) == ("missed", at(60), at(3600))


def test_a_run_cancelled_while_it_is_published_to_plain_workers_does_not_claim_to_be_stopped(driver):
    driver.save()
    handle = driver.jobs.run("job")
    batch = driver.take()
    assert handle.cancel()
    [ticket] = driver.record_batch(batch, tracked=False)
    run = driver.runs.get(handle.id)
    assert (run.state, run.cancel_requested) == ("sent", True)
    assert driver.claim(ticket) is None
    assert driver.runs.get(handle.id).state == "cancelled"


def test_a_countdown_is_waited_for_as_a_row_however_the_run_starts(driver):
    driver.save(every=60, overlap="allow", options={"countdown": 5})
    driver.jobs.run("job")
    assert [offsets(driver.tick(seconds)) for seconds in (4, 5, 64, 65)] == [[], [0], [], [60]]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"options": {"task_id": "x"}}, "id of its own"),
        ({"options": {"expires": "9999-12-31T23:59:59-05:00"}}, "expires"),
        ({"options": {"time_limit": "5m"}}, "time_limit: must be a number"),
        ({"options": {"soft_time_limit": "30"}}, "soft_time_limit: must be a number"),
        ({"options": {"eta": "2031-01-01"}}, "At"),
        ({"options": {"qeue": "x"}}, "did you mean 'queue'"),
        ({"schedule": "5m"}, "every"),
        ({"schedule": {"in_code": "Holidays"}}, "would never fire"),
        ({"schedule": ["@daily", {"in_code": "Holidays"}]}, "would never fire"),
        ({"schedule": "@daily", "timezone": "America/New_York", "ends_at": datetime.max}, "range|year"),  # noqa: DTZ901
    ],
)
def test_a_job_that_could_not_work_is_refused_and_stops_no_other(driver, fields, cause):
    with pytest.raises(ValueError, match=cause):
        driver.save(**fields)
    report = driver.jobs.sync([{"name": "bad", "task": "work", **fields}, Job(name="good", task="work")])
    assert (report.names("refused"), report.names("created")) == (["bad"], ["good"])


def test_a_slow_is_due_is_not_taken_for_a_frozen_replica(driver):
    job = Job(name="job", task="work", schedule=InCode("slow"))
    driver.store.write(
        definitions.declare,
        [(job, definitions.encode_declared(Declaration(job, BEAT_SCHEDULE, True), CODE, "UTC"))],
        "UTC",
        False,
    )
    driver.save(schedule=InCode("slow"), description="An operator may edit the rest of it.")

    def slow_is_due(last_run_at):
        time.sleep(FROZEN_TIMEOUT + 0.5)
        return True, 60

    driver.store.write(planning.plan, at(0), {"job": slow_is_due})
    assert [run.state for run in driver.history()] == ["pending"]


def test_a_retired_job_whose_code_is_gone_is_neither_run_nor_resumed(driver):
    driver.save(every=60)
    driver.sql(driver.store.tables.jobs.update().values(in_code=True, retired_reason="Not declared."))
    for call in (driver.jobs.run, driver.jobs.resume):
        with pytest.raises(ValueError, match="no running beat has"):
            call("job")


@pytest.mark.parametrize("database_url", ["postgresql", "mariadb"], indirect=True)
def test_an_open_transaction_on_one_job_does_not_hold_up_another(driver, database_url, cleanup, monkeypatch):
    monkeypatch.setattr(recovery, "BATCH", 1)
    for name in ("edited", "other"):
        driver.save(name)
    edited, other = (driver.jobs.run(name).id for name in ("edited", "other"))
    for ticket in driver.dispatch():
        driver.claim(ticket)
    driver.move_to(100)
    engine = create_engine(database_url)
    cleanup.callback(engine.dispose)
    with engine.begin() as connection:
        driver.jobs.save({"name": "edited", "task": "work", "args": [1]}, session=connection)
        assert driver.rescue() == [other]
    assert driver.rescue() == [edited]

    driver.save("edited", expires=5)
    edited, other = (driver.jobs.run(name).id for name in ("edited", "other"))
    driver.move_to(200)
    with engine.begin() as connection:
        driver.jobs.save({"name": "edited", "task": "work"}, session=connection)
        assert [ticket.run_id for ticket in driver.dispatch()] == [other]
    driver.dispatch()
    assert driver.runs.get(edited).state == "missed"


def test_of_simultaneous_adds_of_one_name_only_one_succeeds(make_driver):
    drivers = [make_driver() for _ in range(3)]
    drivers[0].save("first")

    def add(number, name):
        try:
            return drivers[number].jobs.save(Job(name=name, task="work", args=[number]), only_new=True).args
        except Conflict:
            return None

    for name in "abcde":
        added = race([partial(add, number, name) for number in range(3)])
        assert [args for args in added if args] == [drivers[0].jobs.get(name).args]


@pytest.mark.parametrize("database_url", ["postgresql", "mariadb"], indirect=True)
def test_an_import_leaves_a_job_that_was_made_while_it_wrote(make_driver, monkeypatch):
    importer, other = make_driver(), make_driver()
    refuse_cycles = definitions._refuse_cycles

    def make_it_meanwhile(tx, encoded):
        monkeypatch.setattr(definitions, "_refuse_cycles", refuse_cycles)
        other.save(args=["theirs"])

    monkeypatch.setattr(definitions, "_refuse_cycles", make_it_meanwhile)
    taken = importer.store.write(
        definitions.create, [definitions.encode(Job(name="job", task="work"), "UTC")]
    )
    assert (list(taken), importer.jobs.get("job").args) == (["job"], ["theirs"])
