"""A replica that stops in the middle of its work, and later goes on as if nothing had happened."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from celery_tempus.errors import StoreUnavailable
from celery_tempus.store import outbox, planning
from tests.support.driver import START, offsets
from tests.support.waiting import wait_for

on_servers = pytest.mark.parametrize("database_url", ["postgresql", "mariadb"], indirect=True)


@contextmanager
def frozen_before_commit(driver, function, *args):
    """To the server, a thread that waits is as silent as a process that is stopped."""
    is_frozen, is_thawed = Event(), Event()

    def work(tx):
        function(tx, *args)
        is_frozen.set()
        is_thawed.wait()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(driver.store.write, work)
        try:
            assert is_frozen.wait(30)
            yield
        finally:
            is_thawed.set()
        with pytest.raises(StoreUnavailable):
            future.result()


@on_servers
def test_jobs_locked_by_a_frozen_planner_are_planned_by_another_and_only_once(pair):
    frozen, other = pair
    for name in ("one", "two", "three"):
        other.save(name, every=60)
    other.move_to(60)
    with frozen_before_commit(frozen, planning.plan, START, {}):
        assert len(wait_for(lambda: other.tick(60), "the jobs to be freed")) == 3
    assert frozen.tick(60) == []
    assert offsets(frozen.tick(120)) == [120] * 3
    assert offsets(other.history(state="succeeded")) == [60] * 3 + [120] * 3


@on_servers
def test_runs_locked_by_a_frozen_dispatcher_are_sent_by_another_and_only_once(pair):
    frozen, other = pair
    other.save(every=60)
    other.move_to(60)
    other.plan()
    with frozen_before_commit(frozen, outbox.take, START, ()):
        assert offsets(wait_for(other.work, "the run to be freed")) == [60]
    assert frozen.work() == []
    assert [run.state for run in other.history()] == ["succeeded"]


def test_a_batch_published_late_by_a_frozen_replica_starts_nothing_twice(pair):
    frozen, other = pair
    other.save(every=60)
    other.move_to(60)
    other.plan()
    batch = frozen.take()
    assert other.work() == []
    other.move_to(63)
    claimant = other.start()
    (late,) = frozen.settle(batch)
    assert other.claim(late) is None
    other.finish(claimant)
    assert other.claim(late) is None
    assert [run.state for run in other.history()] == ["succeeded"]
