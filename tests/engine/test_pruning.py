from datetime import timedelta

import pytest
from sqlalchemy import select

from celery_tempus import Retry
from celery_tempus.engine.cluster import queues, workers
from celery_tempus.engine.runs import pruning
from celery_tempus.scheduler.pruner import Pruner

DAY = 86400


@pytest.fixture
def driver(make_driver, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 4)  # so that a short history takes many batches
    return make_driver(keep_runs=DAY)


def prune(pruner):
    for _ in range(100):
        if not pruner.prune():
            return
    raise AssertionError("Pruning never ends.")


def column(driver, table, name):
    return driver.store.read(lambda tx: tx.column(select(getattr(tx.tables, table).c[name])))


def ids(runs):
    return [run.id for run in runs]


def submit(driver, **options):
    return driver.submit(driver.app.signature("work"), **options).id


def test_a_job_keeps_its_last_runs_its_dead_letters_and_its_counters(driver):
    driver.save("busy", every=10)
    [dead] = driver.tick(10, KeyError("boom"))
    for number in range(2, 31):
        driver.tick(10 * number)
    driver.save("rare")
    driver.jobs.run("rare")
    rare = ids(driver.work())
    history, job = ids(driver.history("busy")), driver.jobs.get("busy")
    pruner = Pruner(driver.store)

    driver.move_to(DAY)
    prune(pruner)
    assert ids(driver.history("busy")) == history

    driver.move_to(2 * DAY)
    prune(pruner)
    assert ids(driver.history("busy")) == [dead.id, *history[-20:]]
    assert ids(driver.history("rare")) == rare
    assert driver.jobs.get("busy") == job
    assert sorted(column(driver, "jobs", "succeeded_count")) == [1, len(history) - 1]


def test_unfinished_runs_stay_and_go_in_a_later_round_with_their_attempts_and_keys(driver):
    driver.save("deleted", retry=Retry(attempts=2, delay=1))
    retried = driver.jobs.run("deleted").id
    driver.work(KeyError("boom"))
    driver.tick(100)
    driver.jobs.delete("deleted")
    done = submit(driver, key="done")
    driver.work()
    dead = submit(driver, key="dead")
    driver.work(KeyError("boom"))
    running = submit(driver, key="running")
    claimant = driver.start()
    queued = submit(driver)
    driver.dispatch()
    pending = submit(driver, after=100 * DAY)
    assert set(column(driver, "attempts", "run_id")) == {retried, dead}
    assert done in column(driver, "submit_keys", "run_id")
    pruner = Pruner(driver.store)

    driver.move_to(2 * DAY)
    prune(pruner)
    assert ids(driver.history()) == [dead, running, queued, pending]
    assert column(driver, "attempts", "run_id") == [dead]
    assert set(column(driver, "submit_keys", "run_id")) == {dead, running}

    driver.finish(claimant)
    for moment, is_kept in ((2.5 * DAY, True), (4 * DAY, False)):
        driver.move_to(moment)
        prune(pruner)
        prune(pruner)
        assert (running in ids(driver.history())) is is_kept
    assert column(driver, "submit_keys", "run_id") == [dead]


def test_workers_and_queues_that_are_long_gone_are_forgotten(driver):
    for moment, name in ((0, "old"), (8 * DAY, "recent")):
        driver.move_to(moment)
        driver.store.autocommit(workers.check_in, name, name, timedelta(seconds=20), workers.Report(), False)
        driver.store.autocommit(queues.note_consumers, [name])
    driver.move_to(8.5 * DAY)
    prune(Pruner(driver.store))
    assert column(driver, "workers", "name") == column(driver, "queues", "name") == ["recent"]


def test_pruning_keeps_up_with_a_steady_flow_of_runs_that_take_a_while(make_driver):
    driver = make_driver(keep_runs=5)
    pruner, running = Pruner(driver.store), []
    for second in range(25):
        driver.move_to(second)
        submit(driver)
        running += [driver.claim(ticket) for ticket in driver.dispatch()]
        if len(running) > 2:
            driver.finish(running.pop(0))
        pruner.prune()
    assert len(driver.history()) <= 2 * 5 + 3
