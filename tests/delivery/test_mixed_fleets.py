"""Workers without Tempus, without their store or without their machine delay a run and never double it."""

from collections import Counter
from contextlib import closing

import pytest

from celery_tempus.broker import sealing
from celery_tempus.engine.cluster import queues
from tests.delivery.test_resending import SOURCE, Leader, starts
from tests.support.messages import publish_again
from tests.support.waiting import wait_for


@pytest.fixture
def leader(cluster, start_beat, cleanup):
    """With remote control off, so that no other kind of worker is ever seen."""
    cluster.write_app(SOURCE, tempus_worker_lease=5)
    return cleanup.enter_context(closing(Leader(cluster, start_beat(worker_enable_remote_control=False))))


def is_tracked(leader):
    return leader.cluster.tempus.store.read(queues.tracking).covers("celery")


def test_after_a_rollback_each_run_goes_out_plain_within_a_minute_and_runs_once(leader):
    cluster = leader.cluster
    cluster.write_app(SOURCE, name="stock", tempus=False)
    cluster.release("hunter2")
    ids = leader.send("work", "hunter2", count=3)
    sent_at = cluster.tempus.store.now()
    copy, *others = cluster.messages()
    for message in (copy, *others):
        publish_again(cluster, message)
    stock = cluster.worker(app="stock", pool="solo")
    stock.wait_for_log(sealing.CONTENT_TYPE)
    wait_for(lambda: cluster.depth() == 0)
    assert not starts(cluster)
    assert "hunter2" not in stock.log

    while leader.states(ids) != {"sent"}:
        wait_for(lambda: cluster.depth() == 0)
        leader.watch(passes=1, seconds_apart=2, live=0)
        assert (cluster.tempus.store.now() - sent_at).total_seconds() < 60
    wait_for(lambda: len(starts(cluster)) == len(ids), "every run to start")
    assert not is_tracked(leader)

    stock.stop()
    ours = cluster.worker(pool="solo")
    publish_again(cluster, copy)
    ours.wait_for_log("Dropped a message")
    assert starts(cluster) == Counter(ids)


@pytest.mark.parametrize(
    ("url", "complaint"),
    [("sqlite:///no/such/folder/store.db", "tempus_database_url"), ("sqlite:///other.db", "another store")],
)
def test_the_runs_of_a_worker_with_a_wrong_store_happen_once(leader, url, complaint):
    cluster = leader.cluster
    cluster.write_app(SOURCE, name="astray", tempus_database_url=url)
    worker = cluster.worker(app="astray", concurrency=1)
    ids = leader.send("work", count=6)  # more than it would prefetch

    leader.watch_until(
        lambda: len(starts(cluster)) == len(ids), "every run to start", live=0, seconds_apart=5
    )

    assert starts(cluster) == Counter(ids)
    assert leader.states(ids) == {"sent"}
    assert complaint in worker.log


def test_a_vanished_message_is_sent_again_to_wake_a_fleet_that_scales_to_zero(leader):
    cluster = leader.cluster
    ids = leader.send("work")
    assert len(cluster.messages()) == 1

    leader.watch_until(cluster.depth, "a new message", live=0)
    leader.watch(live=0, seconds_apart=3600)

    assert (cluster.depth(), leader.states(ids), is_tracked(leader)) == (1, {"queued"}, True)


def test_what_a_silent_machine_had_prefetched_runs_elsewhere_and_leaves_the_queue_tracked(leader):
    cluster = leader.cluster
    ids = leader.send("work", "gate", count=4)
    doomed = cluster.worker(concurrency=1)
    doomed.wait_for_log("received", count=4)
    wait_for(lambda: starts(cluster))
    leader.watch(passes=1, seconds_apart=6)
    doomed.freeze()
    [running] = starts(cluster)
    cluster.release("gate")
    cluster.worker(pool="solo")

    prefetched = [run_id for run_id in ids if run_id != running]
    leader.watch_until(
        lambda: leader.states(prefetched) == {"succeeded"}, "the other worker", seconds_apart=6
    )

    assert starts(cluster) == Counter(ids)
    assert is_tracked(leader)


def test_a_damaged_message_is_logged_once_and_its_run_is_sent_again(leader):
    cluster = leader.cluster
    ids = leader.send("work")
    [message] = cluster.messages()
    message.headers["tempus_sealed"] = message.headers["tempus_sealed"].replace(":1:", ":2:")
    worker = cluster.worker(pool="solo")
    publish_again(cluster, message)
    worker.wait_for_log("has been changed")
    assert not starts(cluster)

    leader.watch_until(lambda: leader.states(ids) == {"succeeded"}, "the run to be sent again")

    assert (starts(cluster), worker.log.count("is dropped")) == (Counter(ids), 1)


def test_a_task_with_a_strategy_of_its_own_runs_once_from_a_plain_message(leader):
    cluster = leader.cluster
    own = """
    from celery.worker.strategy import default
    def strategy(*args, **kwargs):
        return default(*args, **kwargs)
    app.task(name="odd", Strategy="shop:strategy")(hold)
    """
    cluster.write_app(SOURCE + own, tempus_worker_lease=5)
    cluster.worker(pool="solo")
    ids = leader.send("odd")

    leader.watch_until(lambda: starts(cluster), "its start", seconds_apart=0)

    assert (starts(cluster), leader.states(ids)) == (Counter(ids), {"sent"})
