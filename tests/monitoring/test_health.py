"""Each way in which jobs stop running shows alike in `status`, the metrics, the alerts and the heartbeat."""

from datetime import timedelta
from unittest.mock import patch

import pytest

from celery_tempus.admin import Admin
from celery_tempus.context import Context
from celery_tempus.engine.cluster import alerts, queues, replicas, workers
from celery_tempus.engine.runs import outbox
from celery_tempus.model.access import Access, Grant, operator
from celery_tempus.monitoring.alert_monitor import AlertMonitor
from celery_tempus.monitoring.metrics import Metrics
from celery_tempus.queries import health
from tests.deployment.asking import samples
from tests.support.driver import QUEUE, at

BEAT = replicas.Identity("beat", "beat@host", "driven")
HOUR = 3600


def beat_is_up(driver, declared=None, refused=None, broker_error=None):
    driver.store.write(replicas.join, BEAT, declared or {}, refused)
    driver.store.write(replicas.check_in, BEAT, driver.clock.now(), 0, broker_error)


def worker_is_up(driver):
    driver.store.autocommit(workers.check_in, "w", "w", timedelta(seconds=20), workers.Report([QUEUE]), False)


def set_job(driver, **values):
    driver.sql(driver.store.tables.jobs.update().values(values))


def set_queue(driver, **values):
    driver.sql(driver.store.tables.queues.insert().values(name=QUEUE, **values))


def status(driver, access=None):
    return Admin(Context.of(driver.app), access or operator("me")).overview.status()


def problems(driver, access=None):
    return [(problem.kind, problem.subject) for problem in status(driver, access).problems]


def nothing(driver):
    beat_is_up(driver)


def no_beat(driver):
    pass


def beat_died_while_the_clock_was_ahead(driver):
    now = driver.clock.moment
    driver.move_to(2 * HOUR)
    beat_is_up(driver)
    driver.clock.moment = now


def no_broker(driver):
    beat_is_up(driver, broker_error="The broker at redis://host is not available.")


def another_beat_stands_by(driver):
    beat_is_up(driver)
    driver.store.autocommit(replicas.note_standing_by, "It is of another app.")


def worker_stopped(driver):
    beat_is_up(driver)
    if driver.clock.moment == at(0):
        worker_is_up(driver)


def worker_stopped_days_ago(driver):
    beat_is_up(driver)
    if driver.clock.moment == at(0):
        set_queue(driver, tempus_seen_at=at(-48 * HOUR))


def set_aside(driver):
    beat_is_up(driver)
    set_job(driver, timing_json="{", next_run_at=driver.clock.now())
    driver.plan()


def refused(driver):
    beat_is_up(driver, refused={"bank/new": "Job 'bank/new' is refused: args: 'hunter2' is no list."})


def code_is_gone(driver):
    beat_is_up(driver, declared={"bank/job": None})
    set_job(driver, in_code=True)


def code_is_there(driver):
    beat_is_up(driver, declared={"bank/job": "digest"})
    set_job(driver, in_code=True)


def broker_refuses_a_run(driver):
    beat_is_up(driver)
    if driver.clock.moment == at(0):
        driver.jobs.run("bank/job")
    batch = driver.take()
    driver.store.write(outbox.record_batch, batch, outbox.PublishResult(postponed=batch.runs))


def broker_refuses_a_run_that_had_waited(driver):
    broker_refuses_a_run(driver)
    driver.sql(driver.store.tables.runs.update().values(waited=True))


def clock_went_back(driver):
    beat_is_up(driver)
    set_job(driver, last_planned_at=at(2 * HOUR))


def messages_vanish(driver):
    beat_is_up(driver)
    if driver.clock.moment == at(0):
        set_queue(driver, untracked_at=at(0))


# What goes wrong, its problem, and whether the job's project hears of it.
CASES = [
    (nothing, None, False),
    (code_is_there, None, False),
    (no_beat, ("no_scheduler", ""), True),
    (beat_died_while_the_clock_was_ahead, ("no_scheduler", ""), True),
    (no_broker, ("not_sending", ""), True),
    (another_beat_stands_by, ("beat_standing_by", ""), False),
    (worker_stopped, ("no_worker", ""), True),
    (worker_stopped_days_ago, ("no_worker", ""), True),
    (set_aside, ("job_set_aside", "bank/job"), True),
    (refused, ("job_refused", "bank/new"), True),
    (code_is_gone, ("job_without_code", "bank/job"), True),
    (broker_refuses_a_run, ("runs_late", ""), True),
    (broker_refuses_a_run_that_had_waited, ("runs_late", ""), True),
    (clock_went_back, ("clock_jumped", ""), True),
    (messages_vanish, ("queue_untracked", QUEUE), False),
]


@pytest.mark.parametrize(("happen", "problem", "concerns_project"), CASES)
def test_everything_that_judges_health_agrees(driver, happen, problem, concerns_project):
    driver.save("bank/job", every=24 * HOUR)
    monitor, expected = AlertMonitor(Context.of(driver.app)), [problem] if problem else []
    happen(driver)
    monitor.check()
    driver.move_to(70)
    happen(driver)
    monitor._pinged_at = float("-inf")
    with patch("celery_tempus.monitoring.alert_notifier.HeartbeatPinger.ping") as ping:
        monitor.check()
    seen = samples(Metrics(driver.store, "beat").page()[1])

    assert problems(driver) == expected
    assert [alert.key for alert in driver.store.read(alerts.open_alerts)] == expected
    assert [key[1] for key, n in seen.items() if key[0] == "tempus_problems" and n] == [
        k for k, _ in expected
    ]
    assert status(driver).healthy == seen["tempus_healthy"] == ping.called == (problem is None)

    bank, shop = (Access(projects={name: Grant("reader")}) for name in ("bank", "shop"))
    assert problems(driver, bank) == (expected if concerns_project else [])
    assert {kind for kind, _ in problems(driver, shop)} <= {"no_scheduler", "not_sending", "no_worker"}
    for private in ("hunter2", "redis://"):
        assert private not in status(driver, bank).model_dump_json()


def test_workers_are_missed_after_a_while_unless_that_is_expected(driver, make_driver):
    worker_is_up(driver)
    for seconds, expected in ((50, []), (70, [("no_worker", "")])):
        driver.move_to(seconds)
        beat_is_up(driver)
        assert problems(driver) == expected
    scaling = make_driver(workers_scale_to_zero=True)
    scaling.move_to(70)
    assert problems(scaling) == []

    set_queue(driver, foreign_seen_at=at(70))  # they were rolled back to plain ones
    assert problems(driver) == []


def test_a_run_that_waits_for_its_time_or_behind_a_singleton_is_not_late(driver):
    driver.submit(driver.app.signature("work"), after="5m")
    for name in ("one", "two"):
        driver.save(name)
        driver.jobs.run(name)
    first, second = driver.dispatch()
    assert driver.claim(first, task_lock="work")
    driver.move_to(100)
    assert driver.claim(second, task_lock="work") is None
    assert driver.dispatch() == []  # beat puts it in line
    driver.move_to(200)
    assert driver.store.read(health.longest_due) is None


def test_a_passing_trouble_is_unhealthy_at_once_and_no_alert(driver, heard):
    monitor = AlertMonitor(Context.of(driver.app))
    for seconds, happen in ((0, no_broker), (50, nothing), (55, no_broker), (100, no_broker)):
        driver.move_to(seconds)
        happen(driver)
        monitor.check()
        assert status(driver).healthy == (happen is nothing)
    assert heard == []


def test_a_tracked_queue_that_gains_another_kind_of_worker_is_a_problem(driver):
    driver.store.autocommit(queues.note_consumers, [QUEUE])
    driver.store.autocommit(queues.note_consumers, [QUEUE, "never tracked"], foreign=True)
    assert [subject for kind, subject in problems(driver) if kind == "queue_untracked"] == [QUEUE]


def test_queue_untracked_outlives_a_leader_that_does_not_know_it_and_ends_by_itself(driver, heard):
    monitor = AlertMonitor(Context.of(driver.app))
    messages_vanish(driver)
    monitor.check()
    driver.store.write(alerts.resolve, heard)
    assert problems(driver) == [("queue_untracked", QUEUE)]
    monitor.check()
    driver.move_to(queues.FOREIGN_REMEMBERED.total_seconds())
    beat_is_up(driver)
    monitor.check()
    assert [alert.resolved for alert in heard] == [False, False, True]
    assert "locks and retries do not hold" in heard[0].message
