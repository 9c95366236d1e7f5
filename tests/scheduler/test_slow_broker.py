from celery import signals

from celery_tempus.engine.runs import outbox
from tests.scheduler.stepping import save
from tests.support.waiting import wait_for


def test_a_publish_that_outlasts_the_lease_is_not_repeated_by_another_replica(cluster, start_beat, cleanup):
    slow, other = start_beat(), start_beat()
    save(cluster, "job", None)
    cluster.tempus.jobs.run("job")
    store, stalls = cluster.tempus.store, []

    def stall(**_):
        if not stalls:
            stalls.append(store.now() + outbox.PUBLISH_LEASE * 1.25)
            wait_for(lambda: store.now() > stalls[0])
            other.work()

    signals.before_task_publish.connect(stall)
    cleanup.callback(signals.before_task_publish.disconnect, stall)
    slow.work()
    assert stalls
    assert cluster.depth() == 1


def test_a_redis_that_refuses_one_queue_fails_that_run_alone_and_a_full_one_fails_none(cluster, start_beat):
    beat = start_beat()
    for name in ("allowed", "forbidden"):
        save(cluster, name, None, queue=name)
    with cluster.app.connection_for_write() as connection:
        redis = connection.default_channel.client
        redis.execute_command("ACL SETUSER default resetkeys ~allowed* ~_kombu*")
        forbidden, allowed = map(cluster.tempus.jobs.run, ("forbidden", "allowed"))
        beat.work()
        assert [cluster.tempus.runs.get(run.id).state for run in (forbidden, allowed)] == ["failed", "sent"]

        redis.config_set("maxmemory", 1)
        waiting = cluster.tempus.jobs.run("allowed")
        beat.work()
        assert cluster.tempus.runs.get(waiting.id).state == "pending"
        redis.config_set("maxmemory", 0)
        beat.work()
        assert cluster.tempus.runs.get(waiting.id).state == "sent"
