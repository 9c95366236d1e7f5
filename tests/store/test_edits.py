"""Edits that meet runs and instants already under way."""

import time
from datetime import datetime

import pytest
from sqlalchemy import create_engine

from celery_tempus import At, Job
from celery_tempus.schedules import InCode
from celery_tempus.store import planning, rescue
from celery_tempus.store.dialects.base import FROZEN_TIMEOUT
from tests.support.driver import at, offsets


def test_a_one_shot_that_is_deleted_while_queued_and_saved_again_runs(driver):
    driver.save(schedule=At(at(10)))
    driver.move_to(10)
    driver.plan()
    driver.dispatch()
    driver.jobs.delete("job")
    driver.save(schedule=At(at(10)))
    assert [run.state for run in driver.tick(11)] == ["succeeded"]


@pytest.mark.parametrize(
    "edit", [lambda d: d.save(every=7), lambda d: d.jobs.pause("job")], ids=["save", "pause"]
)
def test_an_edit_during_downtime_leaves_a_row_for_the_instants_that_it_drops(driver, edit):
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
    [ticket] = driver.settle(batch, tracked=False)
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
        ({"schedule": "@daily", "timezone": "America/New_York", "ends_at": datetime.max}, "range|year"),  # noqa: DTZ901
    ],
)
def test_a_job_that_could_not_work_is_refused_and_stops_no_other(driver, fields, cause):
    with pytest.raises(ValueError, match=cause):
        driver.save(**fields)
    report = driver.jobs.sync([{"name": "bad", "task": "work", **fields}, Job(name="good", task="work")])
    assert (report.names("refused"), report.names("created")) == (["bad"], ["good"])


def test_a_slow_is_due_is_not_taken_for_a_frozen_replica(driver):
    driver.save(schedule=InCode("slow"))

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
    monkeypatch.setattr(rescue, "BATCH", 1)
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
