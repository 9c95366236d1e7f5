"""No claim stops a copy on an untracked queue, so Redis keeps a note of each batch that it took."""

from unittest import mock

import pytest
import redis

from celery_tempus.broker.publishing.redis_batch import RedisBatch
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
def test_notes_do_not_pile_up(cluster, start_beat, options):
    beat = start_beat(broker_transport_options=options)
    save(cluster, "job", None)
    for _ in range(15):
        cluster.tempus.jobs.run("job")
        beat.work()
    with cluster.broker_server.client() as client:
        notes = client.keys(options.get("global_keyprefix", "") + "_tempus.sent.*")
        assert 0 < len(notes) <= 5
        assert all(client.ttl(note) > 0 for note in notes)
