"""The result backend is told of a call that ended unseen, however late it can be."""

import threading
from unittest.mock import patch

import pytest
from celery.backends.base import Backend

from celery_tempus.context import Context
from celery_tempus.engine.cluster import notifications
from celery_tempus.monitoring.no_beat_monitor import NoBeatMonitor
from celery_tempus.monitoring.notification_sender import NotificationSender
from tests.support.driver import race
from tests.support.waiting import wait_for

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def undelivered(driver):
    return driver.store.read(lambda tx: tx.all(tx.tables.notifications.select()))


def let_threads_end():
    for thread in threading.enumerate():
        if thread.name in ("tempus-results", "tempus-notifications"):
            thread.join()


def send_due(sender):
    sender.send_due()
    let_threads_end()


@pytest.fixture
def with_backend(make_driver):
    def make(url="cache+memory://"):
        driver = make_driver()
        driver.app.conf.result_backend = url
        return driver

    return make


def test_a_cancel_while_the_backend_is_down_reaches_it_later(with_backend, redis_server, caplog):
    url = redis_server.new_broker()
    caller, worker = with_backend(url), with_backend(url)
    run = caller.submit(caller.app.signature("work"), after="1h")
    redis_server.stop()
    caller.runs.cancel(run.id)
    let_threads_end()
    assert "will tell it later" in caplog.text
    redis_server.start()
    assert worker.app.backend.get_state(run.id) == "PENDING"

    worker.move_to(5)
    NoBeatMonitor(Context.of(worker.app)).check()

    wait_for(lambda: not undelivered(worker), "the delivery")
    assert worker.app.backend.get_state(run.id) == "REVOKED"


@on_sqlite
def test_a_try_that_fails_halfway_goes_on_where_it_stopped(with_backend):
    driver = with_backend()
    signature = driver.app.signature("work")
    signature.link_error(driver.app.signature("clean_up"))
    run = driver.submit(signature)
    driver.start()
    driver.move_to(600)
    sender = NotificationSender(Context.of(driver.app))
    with (
        patch.object(Backend, "_call_task_errbacks", side_effect=[OSError("no broker"), None]) as errbacks,
        patch.object(Backend, "store_result", autospec=True, side_effect=Backend.store_result) as stores,
    ):
        assert driver.rescue() == [run.id]
        let_threads_end()
        assert driver.app.backend.get_state(run.id) == "FAILURE"
        for seconds in (610, 700):
            driver.move_to(seconds)
            send_due(sender)
    assert (errbacks.call_count, stores.call_count, undelivered(driver)) == (2, 1, [])


@on_sqlite
def test_a_process_without_the_backend_leaves_it_to_one_that_has_it(driver, with_backend):
    run = driver.submit(driver.app.signature("work"), after="1h")
    driver.runs.cancel(run.id)
    driver.move_to(60)
    send_due(NotificationSender(Context.of(driver.app)))
    other = with_backend()
    other.move_to(60)
    send_due(NotificationSender(Context.of(other.app)))
    assert other.app.backend.get_state(run.id) == "REVOKED"


@on_sqlite
def test_a_run_whose_worker_reported_after_all_is_left_as_it_is(driver, with_backend):
    run = driver.submit(driver.app.signature("work"))
    claimant = driver.start()
    driver.move_to(600)
    driver.rescue()
    driver.finish(claimant)
    other = with_backend()
    other.move_to(700)
    assert undelivered(driver)
    send_due(NotificationSender(Context.of(other.app)))
    assert (other.app.backend.get_state(run.id), undelivered(driver)) == ("PENDING", [])


def test_one_of_racing_processes_takes_a_row_and_another_takes_it_if_that_one_dies(driver, make_driver):
    driver.store.write(notifications.add, "mail", ["first", "second"])
    stores = [make_driver().store for _ in range(4)]
    taken = race(
        [lambda store=store: store.autocommit(notifications.take_oldest, "mail") for store in stores]
    )
    assert [row.subject for row in taken if row] == ["first"]
    driver.move_to(notifications.DELIVERY_LEASE.total_seconds())
    assert driver.store.autocommit(notifications.take_oldest, "mail").subject == "first"
    assert [
        driver.store.autocommit(notifications.give_up, notifications.DELIVERY_LEASE * n) for n in (2, 0.5)
    ] == [
        0,
        2,
    ]
