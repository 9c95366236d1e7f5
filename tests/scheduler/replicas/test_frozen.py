"""A replica that stops in the middle of its work, and later goes on as if nothing had happened."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from celery_tempus.engine.jobs import planning
from celery_tempus.engine.runs import outbox
from celery_tempus.errors import StoreUnavailable
from tests.support.cluster import Cluster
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
    (late,) = frozen.record_batch(batch)
    assert other.claim(late) is None
    other.finish(claimant)
    assert other.claim(late) is None
    assert [run.state for run in other.history()] == ["succeeded"]


@on_servers
def test_a_beat_frozen_while_it_asks_a_schedule_in_code_frees_the_job(
    database_url, redis_server, tmp_path, cleanup, show_logs
):
    cluster = cleanup.enter_context(Cluster(tmp_path, redis_server.url, database_url))
    show_logs(cluster.processes)
    cluster.write_app("""
        from celery.schedules import BaseSchedule

        class Slow(BaseSchedule):
            def is_due(self, last_run_at):
                if os.environ.get("IS_SLOW"):
                    note("asked")
                    wait_until_released("never")
                return True, 300

        app.conf.beat_schedule = {"job": {"task": "work", "schedule": Slow()}}
    """)
    frozen = cluster.beat(env={"IS_SLOW": "1"})
    wait_for(lambda: cluster.ledger("asked"), "the schedule to be asked")
    frozen.freeze()
    cluster.beat()
    assert len(cluster.wait_for_runs("job", "sent")) == 1
