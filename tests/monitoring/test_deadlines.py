"""Deadlines, and how soon a failing job alerts."""

from datetime import timedelta
from unittest.mock import patch

import pytest

from celery_tempus.context import Context
from celery_tempus.engine.jobs import deadlines, imported_last_runs
from celery_tempus.model.access import Access, Grant
from celery_tempus.monitoring.alert_monitor import AlertMonitor
from tests.monitoring.test_health import beat_is_up, problems
from tests.scheduler.stepping import next_run_at, save
from tests.support.driver import at
from tests.support.waiting import wait_for

HOUR = 3600
NIGHTLY = {"schedule": "0 2 * * *", "deadline": "4h"}
FAILURE = RuntimeError("no")


@pytest.fixture
def look(driver, heard):
    """Move to that hour and check. Returns + for each alert of the kind that was raised, - for each over."""
    monitor = AlertMonitor(Context.of(driver.app))

    def look(hours, kind="deadline_missed"):
        driver.move_to(hours * HOUR)
        beat_is_up(driver)
        heard.clear()
        monitor.check()
        return "".join("-" if alert.resolved else "+" for alert in heard if alert.kind == kind)

    return look


def fails(driver):
    driver.tick(2 * HOUR, FAILURE)


def goes_on(driver):
    driver.move_to(2 * HOUR)
    driver.plan()
    return driver.start()


def is_skipped(driver):
    driver.jobs.run("job")
    claimant = driver.start()
    driver.tick(2 * HOUR)
    driver.finish(claimant)


def is_missed(driver):
    driver.tick(3 * HOUR)


def is_never_planned(driver):
    pass


@pytest.mark.parametrize("happen", [fails, goes_on, is_skipped, is_missed, is_never_planned])
def test_an_instant_without_a_success_is_an_alert_until_the_job_is_paused(driver, look, heard, happen):
    driver.save(**NIGHTLY, catch_up="none")
    happen(driver)
    assert (look(5.99), look(6)) == ("", "+")
    assert "2030-01-01 02:00" in next(a.message for a in heard if a.kind == "deadline_missed")
    assert look(31) == ""
    driver.jobs.pause("job")
    assert look(32) == "-"


def test_a_success_or_a_sent_run_is_no_alert(driver, look):
    driver.save(**NIGHTLY)
    driver.tick(2 * HOUR)
    assert look(6) == ""
    driver.move_to(26 * HOUR)
    driver.plan()
    driver.dispatch(tracked=False)
    assert look(30) == ""
    assert look(54) == "+"


@pytest.mark.parametrize(
    "remedy",
    [
        lambda driver, letter: driver.dlq.discard([letter.id]),
        lambda driver, letter: driver.dlq.replay([letter.id]),
        lambda driver, letter: driver.jobs.delete("job"),
        lambda driver, letter: driver.save(schedule="0 2 * * *"),
        lambda driver, letter: driver.save(deadline="4h"),
        lambda driver, letter: driver.tick(26 * HOUR),
    ],
)
def test_what_ends_the_alert(driver, look, remedy):
    driver.save(**NIGHTLY)
    fails(driver)
    assert look(6) == "+"
    remedy(driver, *driver.history())
    assert look(26) == "-"


def test_a_replay_counts_when_it_succeeds(driver, look):
    driver.save(**NIGHTLY)
    fails(driver)
    driver.dlq.replay([driver.history()[0].id])
    assert look(6) == "+"
    driver.work(FAILURE)
    assert look(7) == ""
    driver.dlq.replay([driver.history()[1].id])
    driver.work()
    assert look(8) == "-"


@pytest.mark.parametrize(("last", "expected"), [(FAILURE, "+"), (None, "")])
def test_of_several_replays_the_last_one_counts(driver, look, last, expected):
    driver.save(**NIGHTLY)
    fails(driver)
    for result in (FAILURE, FAILURE, last):
        driver.dlq.replay([driver.history()[-1].id])
        driver.work(result)
    assert look(6) == expected


@pytest.mark.parametrize(("result", "expected"), [(FAILURE, "+"), (None, "")])
def test_a_workflow_is_judged_as_a_whole(driver, look, result, expected):
    steps = driver.app.signature("first") | driver.app.signature("second")
    driver.jobs.save({"name": "job", "workflow": steps, **NIGHTLY})
    driver.finish(goes_on(driver))
    driver.work(result)
    assert look(6) == expected


def test_a_job_that_goes_on_from_another_schedulers_last_run_is_judged_by_its_new_instants(driver, look):
    driver.save(every=24 * HOUR, deadline="4h")
    driver.store.write(imported_last_runs.count_from, {"job": at(-14 * HOUR)})
    driver.tick(10 * HOUR, FAILURE)
    assert look(14) == "+"


def test_a_run_that_ends_late_between_two_checks_is_reported(driver, look):
    driver.save(**NIGHTLY)
    claimant = goes_on(driver)
    driver.move_to(6 * HOUR + 1)
    driver.finish(claimant)
    assert (look(6.1), look(6.2)) == ("+", "-")


def test_an_instant_is_judged_after_its_schedule_was_edited_and_none_is_made_up(driver, look):
    for name in ("failed", "fine"):
        driver.save(name, **NIGHTLY)
    driver.move_to(2 * HOUR)
    driver.plan()
    for claimant in map(driver.claim, driver.dispatch()):
        driver.finish(claimant, FAILURE if driver.runs.get(claimant.header.run_id).job == "failed" else None)
    driver.move_to(4 * HOUR)
    for name in ("failed", "fine"):
        driver.save(name, schedule="0 3 * * *", deadline="4h")
    assert (look(6), look(8)) == ("+", "")
    assert [subject for kind, subject in problems(driver) if kind == "deadline_missed"] == ["failed"]


def test_instants_missed_in_a_downtime_are_judged(driver, look):
    driver.save(schedule="0 * * * *", deadline="4h", catch_up="none")
    driver.tick(HOUR)
    driver.tick(10.5 * HOUR)
    assert look(10.5) == "+"
    driver.tick(11 * HOUR)
    assert look(11) == "-"


def test_nothing_is_expected_of_a_pause_or_after_the_last_run(driver, look):
    driver.save(**NIGHTLY, max_runs=1)
    driver.jobs.pause("job", until="25h")
    assert look(7) == ""
    driver.tick(26 * HOUR)
    assert (look(30), look(100)) == ("", "")
    assert driver.store.read(deadlines.next_time) is None


def test_a_check_reads_only_the_jobs_that_are_due_and_a_damaged_one_stops_no_other(driver, look):
    for name, deadline in (("bank/due", "1h"), ("damaged", "1h"), ("later", "9h")):
        driver.save(name, schedule="0 2 * * *", deadline=deadline)
    jobs = driver.store.tables.jobs
    driver.sql(jobs.update().where(jobs.c.name == "damaged").values(timing_json="{"))
    with patch.object(deadlines, "decode_timing", wraps=deadlines.decode_timing) as read:
        assert look(3) == "+"
    assert read.call_count == 2
    for project, expected in (("bank", True), ("shop", False)):
        seen = problems(driver, Access(projects={project: Grant("reader")}))
        assert (("deadline_missed", "bank/due") in seen) == expected


@pytest.mark.parametrize(
    ("fields", "failures"),
    [
        ({"every": HOUR}, 1),
        ({"every": HOUR / 2}, 3),
        ({"every": HOUR / 2, "alert_after_failures": 1}, 1),
        ({"every": HOUR, "alert_after_failures": 2}, 2),
        ({"every": HOUR / 2, "max_runs": 1}, 1),
    ],
)
def test_how_many_failures_make_an_alert(driver, look, fields, failures):
    driver.save(**fields)
    seen = []
    for number in range(1, 5):
        driver.tick(number * fields["every"], FAILURE)
        seen.append(look((number * fields["every"] + 60) / HOUR, "job_failing"))
    assert seen == ["+" if number == failures else "" for number in range(1, 5)]


def test_the_alert_does_not_end_because_the_next_instant_comes_near(driver, look):
    driver.save(every=600, starts_at="2030-01-01T02:00")
    driver.jobs.run("job")
    driver.work(FAILURE)
    assert (look(0.5, "job_failing"), look(1.5, "job_failing")) == ("+", "")


def test_status_is_unhealthy_for_as_long_as_an_alert_is_open(driver, look):
    driver.save("bank/job", schedule="0 2 * * *")
    fails(driver)
    look(3)
    driver.jobs.run("bank/job")
    driver.work()
    bank, shop = (Access(projects={name: Grant("reader")}) for name in ("bank", "shop"))
    assert problems(driver) == problems(driver, bank) == [("job_failing", "bank/job")]
    assert problems(driver, shop) == []
    look(4)
    assert problems(driver) == []


def test_a_real_beat_applies_its_holidays_ends_a_pause_and_tells_of_a_deadline(cluster, web):
    cluster.write_app(tempus_alert_webhook_secret_url=web.url("/hook"), tempus_alert_after=2)
    tempus, jobs = cluster.tempus, cluster.tempus.store.tables.jobs
    right = save(cluster, "yearly", "0 9 1 7 *", calendar={"country": "US", "roll": "next"})
    by_older_holidays = jobs.update().values(next_run_at=right + timedelta(days=1))
    tempus.store.write(lambda tx: tx.execute(by_older_holidays))
    save(cluster, "unknown", "FREQ=SECONDLY", deadline="1s", max_runs=1, calendar={"weekend": []})
    tempus.jobs.pause("unknown", until="1h")
    cluster.worker()
    cluster.beat()
    wait_for(lambda: next_run_at(cluster, "yearly") == right, "beat to apply its holidays")
    cluster.move_clock(3600)

    def kinds():
        return [alert["kind"] for request in web.requests("/hook") for alert in request.body["alerts"]]

    wait_for(lambda: "deadline_missed" in kinds(), "the alert")
