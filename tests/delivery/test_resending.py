from collections import Counter
from contextlib import closing

import pytest
from sqlalchemy import func, select

from celery_tempus.context import Context
from celery_tempus.engine.cluster import queues, workers
from celery_tempus.scheduler.resend import Resender
from tests.support.waiting import wait_for

SOURCE = """
    def hold(name=None):
        note("start")
        if name:
            wait_until_released(name)

    app.task(name="work")(hold)
    app.task(name="limited", rate_limit="1/h")(hold)

    @app.task(name="filler")
    def filler():
        filler.delay()
        time.sleep(0.02)
"""
BROKERS = pytest.mark.parametrize("broker", ["redis", "rabbitmq"])


class Leader:
    """A leader that the test steps by hand, on a queue where a Tempus worker has been seen."""

    def __init__(self, cluster, beat):
        self.cluster, self._beat, self._store = cluster, beat, beat.store
        self._resender = Resender(Context.of(beat.app))
        self._store.autocommit(queues.note_consumers, ["celery"])

    def close(self):
        self._resender.close()

    def send(self, task, *args, count=1):
        ids = [self.cluster.tempus.submit(self.cluster.app.signature(task, args)).id for _ in range(count)]
        self._beat.work()
        return ids

    def watch(self, passes=3, seconds_apart=20, live=1):
        """Each pass sees reports that the workers made after the pass before."""
        for _ in range(passes):
            self.cluster.move_clock(seconds_apart)
            self._store.clock.expire()
            wait_for(lambda: len(self._store.read(workers.live)) == live, "the workers to check in")
            self._resender.step()
            self._beat.work()

    def watch_until(self, condition, what, **options):
        wait_for(lambda: self.watch(passes=1, **options) or condition(), what)

    def resends(self):
        return self._store.read(lambda tx: tx.scalar(select(func.sum(tx.tables.runs.c.resends))))

    def states(self, ids):
        return {self.cluster.tempus.runs.get(run_id).state for run_id in ids}


@pytest.fixture
def leader(make_cluster, start_beat, cleanup, broker):
    cluster = make_cluster(broker)
    cluster.write_app(SOURCE, tempus_worker_lease=5)
    return cleanup.enter_context(closing(Leader(cluster, start_beat(on=cluster))))


def starts(cluster):
    return Counter(entry["task_id"] for entry in cluster.ledger("start"))


@BROKERS
def test_a_flush_under_a_suspended_worker_loses_no_run(make_cluster, broker):
    cluster = make_cluster(broker, "postgresql")
    cluster.write_app(SOURCE, tempus_worker_lease=5, worker_prefetch_multiplier=1)
    beat, worker = cluster.beat(), cluster.worker(concurrency=1)
    worker.freeze()
    ids = [cluster.tempus.submit(cluster.app.signature("work")).id for _ in range(4)]
    cluster.wait_for_runs(state="queued", count=len(ids))

    cluster.broker_server.flush()
    assert cluster.depth() == 0
    cluster.move_clock(15)
    worker.thaw()

    cluster.wait_for_runs(state="succeeded", count=len(ids))
    assert starts(cluster) == Counter(ids)
    assert beat.log.count("whose messages have vanished") == 1


@BROKERS
def test_purged_messages_are_sent_again_on_a_queue_that_is_never_empty(leader):
    cluster = leader.cluster
    purged = leader.send("work", count=3)
    assert len(cluster.messages()) == len(purged)
    for _ in range(30):
        cluster.app.send_task("filler")
    cluster.worker(concurrency=1)

    def is_done():
        assert cluster.depth() > 0
        return leader.states(purged) == {"succeeded"}

    leader.watch_until(leader.resends, "a resend")
    wait_for(is_done, "the runs to succeed")
    assert starts(cluster) == Counter(purged)
    assert leader.resends() == len(purged)


@BROKERS
def test_a_message_that_is_only_waiting_is_not_multiplied(leader):
    cluster = leader.cluster
    limited, prefetched = leader.send("limited", count=3), leader.send("work", "gate", count=3)

    leader.watch(seconds_apart=4 * 3600, live=0)
    assert (leader.resends(), cluster.depth()) == (0, 6), "after a night without workers"

    cluster.worker(concurrency=1)
    wait_for(lambda: cluster.depth() == 0 and starts(cluster)[prefetched[0]], "the worker to hold them all")
    leader.watch()
    assert leader.resends() == 0, "while they are prefetched or rate-limited"

    backlog = leader.send("work", count=20)
    leader.watch()
    assert cluster.depth() > 0
    assert leader.resends() == 0, "behind a backlog"

    cluster.release("gate")
    wait_for(lambda: leader.states(prefetched + backlog) == {"succeeded"}, "the backlog to drain")
    assert starts(cluster) == Counter(limited[:1] + prefetched + backlog)
    assert leader.states(limited[1:]) == {"queued"}


@pytest.mark.parametrize("new_queue", ["celery", None])
def test_a_run_follows_its_job_out_of_a_queue_that_has_lost_its_workers(cluster, start_beat, new_queue):
    cluster.write_app(SOURCE)
    beat, jobs = start_beat(), cluster.tempus.jobs
    beat.store.autocommit(queues.note_consumers, ["old"])
    for name in ("moved", "edited"):
        jobs.save({"name": name, "task": "work", "queue": "old"})
    moved, edited = jobs.run("moved"), jobs.run("edited")
    beat.work()
    cluster.move_clock(15)
    jobs.save({"name": "moved", "task": "work", "queue": new_queue})
    jobs.save({"name": "edited", "task": "work", "queue": "old", "timeout": 60})
    cluster.worker(pool="solo")
    cluster.beat()
    moved.wait(60)
    assert cluster.tempus.runs.get(edited.id).state == "queued"

    cluster.worker("-Q", "old", pool="solo")
    edited.wait(60)
    assert starts(cluster) == Counter([moved.id, edited.id])
