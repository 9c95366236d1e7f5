"""What a worker does with runs' messages while its database is away."""

from collections import Counter

import pytest

from celery_tempus.engine.cluster import queues
from tests.delivery.test_resending import SOURCE, starts
from tests.support.waiting import wait_for


def submit(cluster, beat, count):
    ids = [cluster.tempus.submit(cluster.app.signature("work")).id for _ in range(count)]
    beat.work()
    return ids


@pytest.mark.parametrize(
    ("broker", "pool"), [("redis", "prefork"), ("rabbitmq", "threads"), ("redis", "gevent")]
)
def test_a_frozen_database_holds_no_pool_slot(make_cluster, private_server, start_beat, broker, pool):
    cluster, database = make_cluster(broker), private_server("postgresql")
    cluster.database_url = database.new_database()
    cluster.write_app(SOURCE)
    worker = cluster.worker(pool=pool, concurrency=1)
    worker.freeze()
    ids = submit(cluster, start_beat(on=cluster), 12)
    plain = cluster.app.send_task("work")

    database.freeze()
    worker.thaw()
    wait_for(lambda: starts(cluster), "the plain task")
    assert starts(cluster) == Counter([plain.id])
    assert "no answer within" not in worker.log, "it waited for a call to the database to time out"

    database.thaw()
    cluster.wait_for_runs(state="succeeded", count=len(ids))
    assert starts(cluster) == Counter([plain.id, *ids])


def test_a_plain_message_runs_and_a_sealed_one_stays_unacknowledged(make_cluster, start_beat):
    cluster = make_cluster(database="postgresql", private=True)
    cluster.write_app(SOURCE)
    beat = start_beat(on=cluster)
    [plain] = submit(cluster, beat, 1)
    beat.store.autocommit(queues.note_consumers, ["celery"])
    [sealed] = submit(cluster, beat, 1)

    cluster.database_server.stop()
    worker = cluster.worker()
    worker.wait_for_log(f"work[{sealed}] received")
    wait_for(lambda: starts(cluster), "the plain message")
    worker.stop()
    assert (starts(cluster), cluster.depth()) == (Counter([plain]), 1)

    cluster.database_server.start()
    cluster.worker(pool="solo")
    cluster.wait_for_runs(state="succeeded")
    assert starts(cluster) == Counter([plain, sealed])
    assert [cluster.tempus.runs.get(run_id).state for run_id in (plain, sealed)] == ["sent", "succeeded"]
