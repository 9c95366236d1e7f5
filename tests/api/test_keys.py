"""Keys that are read and cancelled, `max_wait`, and what becomes of a replaced run."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from celery_tempus.engine.cluster import notifications
from celery_tempus.engine.runs import transitions
from celery_tempus.engine.runs.runs import find
from celery_tempus.errors import InvalidInput
from celery_tempus.scheduler.pruner import Pruner
from tests.support.driver import offsets


def debounce(driver, second, **how):
    driver.move_to(second)
    how = {"after": 5, "max_wait": 10, "key": "k", **how}
    return driver.submit(driver.app.signature("work", [second]), **how).id


def unfinished(driver):
    return [(run.args[0], run.state) for run in driver.history(state=("pending", "queued", "running"))]


def prune(driver, second, has_told_the_backend=True):
    if has_told_the_backend:
        driver.sql(driver.store.tables.notifications.delete())
    driver.move_to(second)
    pruner = Pruner(driver.store)
    while pruner.prune():
        pass
    return [run.id for run in driver.history()]


@pytest.fixture(autouse=True)
def _no_listeners(driver):
    driver.store.listeners.clear()  # one of them tells the result backend, on a thread


@pytest.mark.parametrize("key", ["cart:5", 5, " odd\x00" + "x" * 300])
def test_a_key_names_its_latest_run_and_cancels_it(driver, key):
    assert driver.runs.get(key=key) is None
    assert "No run has the key" in driver.runs.cancel(key=key).message
    first, second = (debounce(driver, 0, key=key, max_wait=None) for _ in range(2))
    other = debounce(driver, 0, key="CART:5")
    latest = driver.runs.get(key=key)
    assert latest.id == second == driver.runs.get(key=latest.key).id
    assert [run.id for run in driver.runs.list(key=key)] == [second, first]
    assert driver.runs.get(first).reason == f"Replaced by run {second}, which has the same key."
    assert driver.runs.cancel(key=key)
    assert not driver.runs.cancel(key=key)
    assert [run.id for run in driver.tick(5)] == [other]


def test_max_wait_runs_a_busy_key_with_its_latest_arguments(driver):
    ran = []
    for second in range(0, 24, 2):
        ran += driver.tick(second)
        debounce(driver, second)
    ran += driver.tick(27)
    assert list(zip(offsets(ran), (run.args for run in ran), strict=True)) == [
        (10, [8]),
        (20, [18]),
        (27, [22]),
    ]


def test_a_backlog_does_not_starve_a_key(driver):
    debounce(driver, 0)
    driver.move_to(5)
    driver.dispatch()
    debounce(driver, 6)  # it has not waited its longest, so it is replaced although it is queued
    driver.move_to(10)
    (ticket,) = driver.dispatch()
    for second in (11, 12, 40, 80):
        debounce(driver, second)
        assert driver.dispatch() == []
        assert unfinished(driver) == [(6, "queued"), (second, "pending")]
    driver.finish(driver.claim(ticket))
    assert [run.args for run in driver.work()] == [[80]]


def test_runs_of_one_key_never_run_side_by_side_and_do_not_pile_up(driver):
    debounce(driver, 0, after=0)
    running = driver.start()
    for second in range(20, 100, 20):
        debounce(driver, second, after=0)
        assert driver.dispatch() == []
    debounce(driver, 81, after=0, key="other")
    assert [run.args for run in driver.work()] == [[81]]
    assert unfinished(driver) == [(0, "running"), (80, "pending")]
    driver.finish(running)
    assert [run.args for run in driver.work()] == [[80]]


def test_a_corrected_replay_does_not_run_beside_its_keys_next_run(driver):
    failed = debounce(driver, 0, after=0)
    driver.work(ValueError())
    debounce(driver, 1, after=0)
    body = driver.start()
    driver.dlq.replay([failed], args=[9])
    assert driver.dispatch() == []
    driver.finish(body)
    assert [run.args for run in driver.work()] == [[9]]


def test_cancelling_a_key_leaves_nothing_of_it_waiting(driver):
    debounce(driver, 0)
    debounce(driver, 8)
    debounce(driver, 30)
    assert unfinished(driver) == [(8, "pending"), (30, "pending")]
    assert driver.runs.cancel(key="k")
    debounce(driver, 50)
    assert offsets(driver.tick(100)) == [55]


def test_only_a_replaced_run_that_never_had_a_message_is_pruned_after_an_hour(driver):
    def replaced_after(action):
        run_id = debounce(driver, 0, after=0, max_wait=None)
        action(run_id)
        return run_id

    def vanish(run_id):
        driver.dispatch()
        driver.store.write(lambda tx: transitions.send_again(tx, [find(tx, run_id, lock=True)]))

    unpublished = replaced_after(lambda run_id: None)
    actions = (lambda _: driver.take(), lambda _: driver.dispatch(), vanish, driver.runs.cancel)
    kept = [*map(replaced_after, actions), debounce(driver, 0, after="9d", max_wait=None)]
    assert {run.state for run in driver.history()[:-1]} == {"cancelled"}
    assert prune(driver, 3599) == [unpublished, *kept]
    driver.store.write(notifications.tell_celery, [unpublished])
    assert prune(driver, 3600, has_told_the_backend=False) == [unpublished, *kept]
    assert prune(driver, 3600) == kept
    assert driver.runs.get(key="k").id == kept[-1]


def test_a_key_that_is_no_longer_used_is_forgotten(driver):
    debounce(driver, 0)
    driver.tick(5)
    assert prune(driver, (driver.store.settings.keep_runs + timedelta(hours=1)).total_seconds()) == []
    assert driver.store.read(lambda tx: tx.all(select(tx.tables.submit_keys))) == []


def test_what_makes_no_sense_is_refused(driver):
    for how, cause in (
        ({"key": None}, "needs a key"),
        ({"max_wait": 0}, "zero"),
        ({"max_wait": "x"}, "max_wait"),
    ):
        with pytest.raises(InvalidInput, match=cause):
            debounce(driver, 0, **how)
    for wrong in ({}, {"id": "a", "key": "b"}):
        with pytest.raises(InvalidInput, match="only one"):
            driver.runs.cancel(**wrong)
    assert driver.history() == []
