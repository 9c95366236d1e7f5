from datetime import timedelta

import pytest

from celery_tempus.context import Context
from celery_tempus.engine.cluster import alerts, replicas, workers
from celery_tempus.monitoring.alert_monitor import AlertMonitor
from celery_tempus.monitoring.no_beat_monitor import NoBeatMonitor
from celery_tempus.queries import health, metric_totals
from tests.support.driver import QUEUE, race
from tests.support.waiting import wait_for

BEAT = replicas.Identity("beat", "beat@host", "driven")


@pytest.fixture
def look(driver, heard):
    """`look(seconds)`: what a live leader newly raises (+) and resolves (-) at that time."""
    monitor = AlertMonitor(Context.of(driver.app))

    def changes(seconds, drift=0):
        driver.move_to(seconds)
        driver.store.write(replicas.join, BEAT, {})
        driver.store.write(replicas.check_in, BEAT, None, drift)
        heard.clear()
        monitor.check()
        monitor.check()
        return sorted(
            f"{'-' if alert.resolved else '+'}{alert.kind} {alert.subject}".strip() for alert in heard
        )

    return changes


def test_runs_late(driver, look):
    driver.save(every=100)
    assert look(150) == []
    assert look(170) == ["+runs_late"]
    driver.tick(180)
    assert look(180) == ["-runs_late"]


def test_no_worker_and_then_runs_unclaimed(driver, look):
    def check_in(is_stopping):
        report = workers.Report([QUEUE])
        driver.store.autocommit(workers.check_in, "worker", "worker", timedelta(hours=1), report, is_stopping)

    driver.submit(driver.app.signature("work"))
    [ticket] = driver.dispatch()
    assert look(50) == []
    assert look(70) == [f"+no_worker {QUEUE}"]
    check_in(is_stopping=True)
    assert look(80) == []
    check_in(is_stopping=False)
    assert look(90) == [f"+runs_unclaimed {QUEUE}", f"-no_worker {QUEUE}"]
    driver.claim(ticket)
    assert look(100) == [f"-runs_unclaimed {QUEUE}"]


def test_clock_drift(look, heard):
    assert look(0, drift=2) == []
    assert look(1, drift=-180) == [f"+clock_drift {BEAT.name}"]
    assert "behind" in heard[0].message
    assert look(2, drift=-190) == []
    assert look(3) == [f"-clock_drift {BEAT.name}"]


def test_job_failing(driver, look):
    driver.save(every=10)
    for seconds, expected in ((10, []), (20, []), (30, ["+job_failing job"]), (40, [])):
        driver.tick(seconds, KeyError("boom"))
        assert look(seconds) == expected
    driver.tick(50)
    assert look(50) == ["-job_failing job"]


def test_a_job_that_paused_itself_is_failing_until_it_is_resumed(driver, look):
    driver.save(every=10, max_failures=1)
    driver.tick(10, KeyError("boom"))
    assert look(10) == ["+job_failing job"]
    assert [
        job.failures_in_row for job in driver.store.read(metric_totals.read, driver.store.settings).named
    ] == [1]
    driver.jobs.pause("job", "Someone is looking at it.")
    assert [
        job.failures_in_row for job in driver.store.read(metric_totals.read, driver.store.settings).named
    ] == [0]
    driver.jobs.resume("job")
    assert look(11) == ["-job_failing job"]


def test_job_skipped_is_one_alert_however_often_the_slow_job_starts(driver, look):
    driver.save(every=10, overlap="skip")
    changes = []
    for start in (10, 60, 110):
        driver.move_to(start)
        driver.plan()
        claimant = driver.start()
        for seconds in range(start, start + 50, 10):
            driver.tick(seconds)
            changes += [(seconds, change) for change in look(seconds)]
        driver.finish(claimant)
    assert changes == [(40, "+job_skipped job")]
    for seconds in range(160, 250, 10):
        driver.tick(seconds)
        changes += look(seconds)
    assert changes[1:] == ["-job_skipped job"]


def test_a_new_leader_does_not_resolve_job_skipped_between_two_streaks(driver, look, heard):
    driver.save(every=10)
    driver.move_to(10)
    driver.plan()
    claimant = driver.start()
    for seconds in (20, 30, 40):
        driver.tick(seconds)
    assert look(40) == ["+job_skipped job"]
    driver.finish(claimant)
    driver.tick(50)
    AlertMonitor(Context.of(driver.app)).check()
    assert [alert.resolved for alert in heard if alert.kind == "job_skipped"] == [False]


def test_run_overdue(driver, look):
    run = driver.submit(driver.app.signature("work"))
    claimant = driver.claim(*driver.dispatch(), time_limit=30)
    assert look(32) == []
    assert look(40) == [f"+run_overdue {run.id}"]
    driver.finish(claimant)
    assert look(41) == [f"-run_overdue {run.id}"]


def test_no_scheduler_does_not_count_the_time_that_the_database_was_away(driver, look, heard):
    monitor = NoBeatMonitor(Context.of(driver.app))
    look(0)
    for seconds, count in ((5, 0), (20, 0), (70, 0), (90, 0), (140, 0), (160, 1), (300, 1)):
        driver.move_to(seconds)
        if seconds == 90:
            monitor.interrupt()
        monitor.check()
        assert [alert.kind for alert in heard] == ["no_scheduler"] * count
    assert look(301) == ["-no_scheduler"]


def test_of_racing_processes_one_raises_and_one_resolves(driver, make_driver):
    alert = driver.store.read(health.no_scheduler)
    stores = [make_driver().store for _ in range(4)]
    for change in (alerts.raise_new, alerts.resolve):
        won = race([lambda store=store, change=change: store.write(change, [alert]) for store in stores])
        assert sorted(map(len, won)) == [0, 0, 0, 1]


def test_two_workers_tell_once_that_no_beat_runs_and_the_next_beat_resolves_it(cluster, web):
    cluster.write_app(
        tempus_alert_after=2,
        tempus_alert_webhook_secret_url=web.url("/hook"),
        tempus_heartbeat_secret_url=web.url("/ping"),
    )
    both = [cluster.worker(pool="solo", wait=False), cluster.worker(concurrency=1)]
    both[0].wait_for_log(" ready.")
    cluster.move_clock(10)
    wait_for(lambda: web.requests("/hook"), "the alert")
    assert not web.requests("/ping")

    beat = cluster.beat()

    wait_for(lambda: len(web.requests("/ping")) >= 2 and len(web.requests("/hook")) >= 2, "all to be well")
    told = [alert for request in web.requests("/hook") for alert in request.body["alerts"]]
    assert [(alert["kind"], alert["resolved"]) for alert in told] == [
        ("no_scheduler", False),
        ("no_scheduler", True),
    ]
    assert sum(worker.log.count("Alert: No beat is running") for worker in both) == 1
    assert beat.log.count("Resolved: No beat is running") == 1
