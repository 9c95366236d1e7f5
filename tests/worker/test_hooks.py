"""What a worker needs of Celery, and gets in another way from each release."""

import pytest

from celery_tempus import Job
from tests.support.waiting import wait_for


def test_a_worker_that_lacks_a_hook_says_so_and_acts_as_one_without_tempus(cluster):
    cluster.write_app("""
        from celery.worker.request import Request

        del Request._announce_revoked

        @app.task(name="work")
        def work():
            note("ran")
    """)
    cluster.tempus.jobs.save(Job(name="job", task="work"))
    worker = cluster.worker(pool="solo")
    cluster.beat()
    cluster.tempus.jobs.run("job")
    wait_for(lambda: cluster.ledger("ran"))
    assert "acts as one without Tempus" in worker.log
    assert "lacks Request._announce_revoked." in worker.log
    (run,) = cluster.wait_for_runs("job", "sent")
    assert run.started_at is None


def test_without_an_event_loop_a_run_is_acknowledged_before_its_body_starts(cluster):
    cluster.write_app("""
        @app.task(name="work")
        def work():
            with app.connection_for_read() as connection:
                note("ran", unacknowledged=connection.default_channel.client.hlen("unacked"))
    """)
    cluster.tempus.jobs.save(Job(name="job", task="work"))
    cluster.worker(pool="gevent")
    cluster.beat()
    cluster.tempus.jobs.run("job").wait(timeout=30)
    assert [line["unacknowledged"] for line in cluster.ledger("ran")] == [0]


def test_a_run_that_was_prefetched_when_the_connection_broke_is_not_taken_for_a_copy(make_cluster):
    cluster = make_cluster("rabbitmq", private=True)
    cluster.write_app("""
        @app.task(name="work")
        def work():
            note("started")
            wait_until_released("work")
    """)
    cluster.tempus.jobs.save(Job(name="job", task="work", overlap="allow"))
    worker = cluster.worker(concurrency=1)
    cluster.beat()
    first = cluster.tempus.jobs.run("job")
    wait_for(lambda: cluster.ledger("started"))
    second = cluster.tempus.jobs.run("job")
    worker.wait_for_log(f"{second.id}] received")

    cluster.broker_server.cut_connections()
    worker.wait_for_log("Connection to broker lost")
    cluster.release("work")

    assert {run.id for run in cluster.wait_for_runs("job", "succeeded", 2)} == {first.id, second.id}
    assert len(cluster.ledger("started")) == 2


@pytest.mark.parametrize("kind", ["classic", pytest.param("quorum", marks=pytest.mark.needs("celery>=5.5"))])
def test_only_quorum_queues_fix_the_prefetch_count(make_cluster, kind):
    cluster = make_cluster("rabbitmq")
    cluster.write_app(
        """
        from celery.signals import worker_ready
        from celery_tempus.celery_hooks.consumers import has_fixed_prefetch

        @worker_ready.connect
        def ready(sender, **_):
            note("ready", is_fixed=has_fixed_prefetch(sender))
        """,
        task_default_queue_type=kind,
    )
    cluster.worker(pool="solo")
    assert [line["is_fixed"] for line in wait_for(lambda: cluster.ledger("ready"))] == [kind == "quorum"]
