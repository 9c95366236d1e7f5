"""Bulk writes are bounded, and go in steps."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from celery_tempus.db import pacing
from celery_tempus.engine.dead_letters import dead_letters
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.runs import run_now_and_backfill
from tests.support.driver import Driver, at

LARGE = ["x" * 1000]


def sizes_of_steps(monkeypatch, module, name):
    """From now on, how many items each call of that store function is given."""
    sizes, function = [], getattr(module, name)

    def counting(tx, *args):
        sizes.extend(len(arg) for arg in args if isinstance(arg, list))
        return function(tx, *args)

    monkeypatch.setattr(module, name, counting)
    return sizes


def test_rows_that_never_run_keep_no_arguments(driver):
    driver.save(every=60, args=LARGE)
    driver.move_to(200)
    driver.plan()
    driver.start()
    driver.tick(240)
    driver.move_to(400)
    driver.jobs.pause("job")
    kept = [(run.state, run.args) for run in driver.history()]
    assert kept == [("missed", []), ("running", LARGE), ("skipped", []), ("missed", [])]


def test_a_backfill_that_would_store_too_much_is_refused_with_the_size_that_fits(driver):
    driver.save(every=1, args=["x" * 1_000_000])
    with pytest.raises(ValueError, match="Backfill 67 instants at a time"):
        driver.jobs.backfill("job", at(-300), at(-1))
    assert driver.history() == []


def test_backfills_and_replays_with_large_arguments_go_in_steps(driver, monkeypatch):
    monkeypatch.setattr(pacing, "MOST_BYTES", 3500)
    backfilled = sizes_of_steps(monkeypatch, run_now_and_backfill, "backfill")
    replayed = sizes_of_steps(monkeypatch, dead_letters, "replay")
    driver.save(every=1, args=LARGE)
    assert len(driver.jobs.backfill("job", at(-7), at(-1))) == 7
    driver.work(ValueError())
    assert len(driver.dlq.replay(all=True)) == 7
    assert backfilled == replayed == [3, 3, 1]


def test_a_writer_that_waits_for_sqlite_gets_through_between_steps(tmp_path, cleanup):
    bulk, beat = (cleanup.enter_context(Driver(f"sqlite:///{tmp_path}/store")) for _ in range(2))
    beat.save("first")
    with ThreadPoolExecutor(1) as pool:
        saving = []

        def hold_the_file(tx):
            saving[:] = saving or [pool.submit(beat.save)]
            time.sleep(
                0.4
            )  # the work of a step, and long enough for the other's waits to reach their longest
            return jobs.find(tx, "job") is not None

        assert any(bulk.store.write(hold_the_file) for _ in pacing.paced_chunks(bulk.store, range(5), 1))
