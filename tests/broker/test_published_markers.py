"""No claim stops a copy on an untracked queue, so Redis keeps a note of each batch that it took."""

from datetime import timedelta
from unittest import mock

import pytest
import redis

from celery_tempus import TempusTask
from celery_tempus.broker.publishing.redis_batch import RedisBatch
from celery_tempus.engine.cluster import queues
from celery_tempus.engine.runs import outbox
from celery_tempus.errors import StoreUnavailable
from tests.scheduler.bursts import first_arguments, save_burst, states, take_sent
from tests.scheduler.stepping import save

COUNT = 5
with_and_without_prefix = pytest.mark.parametrize("options", [{}, {"global_keyprefix": "shop:"}], ids=str)


@with_and_without_prefix
@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_batch_that_redis_does_not_answer_for_goes_out_once(cluster, start_beat, options, has_arrived):
    beat, execute = start_beat(broker_transport_options=options), RedisBatch._execute

    def unanswered(*args, **kwargs):
        if has_arrived:
            execute(*args, **kwargs)
        raise redis.TimeoutError

    with mock.patch.object(RedisBatch, "_execute", unanswered):
        beat.work_at(save_burst(cluster, COUNT))
    assert states(cluster) == {"pending"}
    beat.work()
    assert sorted(first_arguments(take_sent(beat))) == list(range(COUNT))
    assert states(cluster) == {"sent"}


@with_and_without_prefix
def test_a_batch_that_a_dead_replica_published_is_only_recorded(cluster, start_beat, options):
    doomed, survivor = (start_beat(broker_transport_options=options) for _ in range(2))
    instant = save_burst(cluster, COUNT)
    with mock.patch.object(outbox, "record_batch", side_effect=StoreUnavailable("It died here.")):
        doomed.work_at(instant)
    assert len(take_sent(doomed)) == COUNT
    assert states(cluster) == {"pending"}

    survivor.work_at(cluster.tempus.store.now() + outbox.PUBLISH_LEASE)
    assert take_sent(survivor) == []
    assert states(cluster) == {"sent"}


@with_and_without_prefix
def test_recorded_markers_expire_within_a_minute(cluster, start_beat, options):
    beat = start_beat(broker_transport_options=options)
    save(cluster, "job", None)
    for _ in range(15):
        cluster.tempus.jobs.run("job")
        beat.work()
    with cluster.broker_server.client() as client:
        notes = client.keys(options.get("global_keyprefix", "") + "_tempus.sent.*")
        *recorded, last = sorted(client.ttl(note) for note in notes)
        assert len(recorded) == 14
        assert 0 < min(recorded) <= max(recorded) <= 60 < last


def test_the_marker_is_still_found_after_the_replica_that_took_over_has_died_too(cluster, start_beat):
    doomed, survivor = start_beat(), start_beat()
    with mock.patch.object(outbox, "record_batch", side_effect=StoreUnavailable("It died here.")):
        doomed.work_at(save_burst(cluster, COUNT))
    assert len(take_sent(doomed)) == COUNT
    store = cluster.tempus.store
    for _ in range(2):
        store.shift_clock(outbox.PUBLISH_LEASE * 2)
        assert len(store.write(outbox.take, store.now(), ()).runs) == COUNT

    survivor.work_at(store.now() + outbox.PUBLISH_LEASE * 2)
    assert take_sent(survivor) == []
    assert states(cluster) == {"sent"}


def test_the_marker_outlives_a_record_that_came_after_another_replica_took_over(cluster, start_beat):
    slow, store, record = start_beat(), cluster.tempus.store, outbox.record_batch
    taken = []

    def overtaken(tx, batch, result):
        tx.execute(tx.tables.runs.update().values(wake_at=tx.now))
        taken.append(outbox.take(tx, tx.now, ()))
        tx.execute(tx.tables.runs.update().values(wake_at=tx.now + timedelta(hours=1)))
        record(tx, batch, result)

    with mock.patch.object(outbox, "record_batch", overtaken):
        slow.work_at(save_burst(cluster, COUNT))
    save(cluster, "job", None)
    for _ in range(10):
        cluster.tempus.jobs.run("job")
        slow.work()
    take_sent(slow)

    store.write(outbox.record_batch, taken[0], outbox.PublishResult())  # it could not reach the broker
    slow.work()
    assert take_sent(slow) == []


def test_a_callers_markers_expire_within_a_minute_too(cluster):
    @cluster.app.task(base=TempusTask, shared=False)
    def work():
        pass

    cluster.tempus.store.write(queues.untrack, "celery")
    for _ in range(3):
        work.delay()
    with cluster.broker_server.client() as client:
        lives = sorted(client.ttl(note) for note in client.keys("_tempus.sent.*"))
    assert [life <= 60 for life in lives] == [True, True, False]
