import time
from itertools import pairwise
from threading import Lock

import pytest

from celery_tempus import Link, Retry
from tests.support.driver import at, offsets, race


@pytest.mark.parametrize("overlap", ["skip", "queue", "replace", "allow"])
def test_each_policy_holds_for_every_way_a_run_starts(driver, overlap):
    driver.save(every=10, overlap=overlap)
    driver.save("parent", then=[Link("job")])
    driver.jobs.run("job")
    driver.work(ValueError())
    driver.move_to(10)
    driver.plan()
    first = driver.start()
    driver.jobs.run("parent")
    driver.finish(driver.start())
    driver.jobs.run("job")
    driver.jobs.backfill("job", at(0), at(0))
    driver.dlq.replay(job="job")
    driver.move_to(20)
    driver.plan()

    beside = driver.work()
    assert driver.runs.get(first.header.run_id).cancel_requested == (overlap == "replace")
    driver.finish(first)
    after = driver.work()

    triggers = ["link", "manual", "backfill", "replay", *([] if overlap == "skip" else ["schedule"])]
    if overlap == "allow":
        assert (sorted(run.trigger for run in beside), after) == (sorted(triggers), [])
    else:
        assert (beside, [run.trigger for run in after]) == ([], triggers)
    skipped = [run.reason for run in driver.history("job", "skipped")]
    assert skipped == ([f"Run {first.header.run_id} was still running."] if overlap == "skip" else [])


def test_a_run_keeps_its_lock_between_attempts_and_a_dead_worker_frees_it(driver):
    driver.save(retry=Retry(2, delay=60, jitter=False))
    first, second = driver.jobs.run("job"), driver.jobs.run("job")
    assert [run.id for run in driver.work(ValueError())] == [first.id]
    driver.move_to(60)
    driver.start()
    driver.move_to(81)
    assert driver.rescue() == [first.id]
    assert [run.id for run in driver.work()] == [second.id]


def test_racing_dispatchers_and_finishers_keep_one_line_in_order(make_driver):
    drivers = [make_driver() for _ in range(4)]
    first = drivers[0]
    first.save(overlap="queue")
    expected = [first.jobs.run("job").id for _ in range(25)]
    started, inside = [], Lock()
    deadline = time.monotonic() + 90

    def serve(driver):
        while len(started) < len(expected):
            assert time.monotonic() < deadline, "a wake-up was lost"
            driver.clock.moment += at(0.01) - at(0)
            for claimant in filter(None, map(driver.claim, driver.dispatch())):
                assert inside.acquire(blocking=False), "two runs overlap"
                started.append(claimant.header.run_id)
                driver.take()
                inside.release()
                driver.finish(claimant)

    race([lambda driver=driver: serve(driver) for driver in drivers])
    assert started == expected
    assert {run.state for run in first.history()} == {"succeeded"}


def test_a_backfill_is_ordered_bounded_and_repeatable(driver):
    driver.save(every=10)
    driver.tick(10)
    driver.move_to(45)
    assert len(driver.jobs.backfill("job", at(-20), at(1000))) == 6
    assert driver.jobs.backfill("job", at(-20), at(1000)) == []
    assert offsets(driver.work()) == [-20, -10, 0, 20, 30, 40]
    assert driver.tick(46) == []
    with pytest.raises(ValueError, match="more than 10,000"):
        driver.jobs.backfill("job", at(-200_000), at(0))
    with pytest.raises(ValueError, match="before its start"):
        driver.jobs.backfill("job", at(10), at(0))


def test_replace_lets_waiting_catch_up_runs_keep_their_place(driver):
    driver.save(every=60, overlap="replace", catch_up="all")
    driver.move_to(235)
    driver.plan()
    first = driver.start()
    driver.move_to(240)
    driver.plan(serving_since=235)
    driver.finish(first)
    assert offsets(driver.work(serving_since=235)) == [120, 180, 240]


def test_replace_does_not_hide_a_job_that_always_fails(driver):
    driver.save(every=60, overlap="replace", retry=Retry(3, delay=500), max_failures=2)
    for second in range(60, 360, 60):
        driver.tick(second, ValueError())
    assert offsets(driver.dlq.list())[::-1] == [60, 120]
    job = driver.jobs.get("job")
    assert (job.paused, job.next_run_at) == (True, None)


def test_a_catch_up_run_that_waits_for_a_retry_is_replaced(driver):
    driver.save(every=60, overlap="replace", retry=Retry(3, delay=3000))
    driver.tick(100, ValueError())
    assert offsets(driver.tick(120)) == [120]


def serve(driver, until, body):
    """Play beat and workers in steps of a quarter of a second, with bodies that take that long."""
    running = []
    for step in range(1, until * 4):
        driver.move_to(now := step / 4)
        for ends, claimant in running:
            if ends == now:
                driver.finish(claimant)
        driver.plan(serving_since=0)
        running += [(now + body, driver.claim(ticket)) for ticket in driver.dispatch(serving_since=0)]


@pytest.mark.parametrize("overlap", ["skip", "replace"])
def test_jitter_costs_no_run_while_the_body_fits_the_period(driver, overlap):
    driver.save(every=4, jitter=4, overlap=overlap, ends_at=at(64))
    serve(driver, 71, body=1.5)
    runs = driver.history()
    assert [(run.state, run.cancel_requested) for run in runs] == [("succeeded", False)] * 16
    assert all(run.due_at - run.planned_at <= at(4) - at(0) for run in runs)
    assert all(first.finished_at <= second.started_at for first, second in pairwise(runs))


@pytest.mark.parametrize("delay", [{"jitter": 1}, {"options": {"countdown": 1}}])
def test_a_body_longer_than_the_period_still_skips_a_delayed_instant(driver, delay):
    driver.save(every=4, ends_at=at(16), args=[1], **delay)
    serve(driver, 20, body=6)
    assert [(run.state, run.args) for run in driver.history()] == [("succeeded", [1]), ("skipped", [])] * 2
    assert driver.jobs.get("job").run_count == 2


def test_a_delayed_instant_still_replaces_a_body_longer_than_the_period(driver):
    driver.save(every=4, jitter=1, overlap="replace")
    serve(driver, 10, body=60)
    assert [run.cancel_requested for run in driver.history()] == [True, False]


@pytest.mark.parametrize("overlap", ["skip", "queue"])
def test_a_link_that_waits_for_its_delay_is_in_no_instants_way(driver, overlap):
    driver.save(every=60, overlap=overlap, catch_up_limit=1)
    driver.save("parent", then=[Link("job", delay=200)])
    driver.jobs.run("parent")
    driver.work()
    assert [offsets(driver.tick(second)) for second in (60, 120, 180, 200)] == [[60], [120], [180], [0]]
