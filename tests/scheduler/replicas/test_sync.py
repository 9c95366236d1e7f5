import json

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from celery_tempus import Every
from celery_tempus.db import store_info
from tests.scheduler.replicas.observing import CHANNEL, errors, listen, work_until
from tests.scheduler.stepping import next_run_at, runs_of, save
from tests.support.waiting import wait_for

JOB = {"name": "job", "task": "shop.work", "schedule": Every(hours=1)}


@pytest.fixture
def heard(cluster, cleanup):
    """`heard()`: the events published since the last call, each with its jobs."""
    client = cleanup.enter_context(cluster.broker_server.client())
    subscription = cleanup.enter_context(client.pubsub())
    subscription.subscribe(CHANNEL)
    subscription.get_message(timeout=10)

    def heard():
        client.publish(CHANNEL, "end")
        texts = iter(lambda: subscription.get_message(timeout=10)["data"], b"end")
        return [(message["event"], message["jobs"]) for message in map(json.loads, texts)]

    return heard


def test_each_kind_of_change_is_broadcast(cluster, heard):
    jobs = cluster.tempus.jobs
    jobs.save(JOB)
    assert heard() == [("upsert", ["job"])]
    jobs.save(JOB)
    assert heard() == []
    jobs.pause("job")
    assert heard() == [("upsert", ["job"])]
    jobs.run("job")
    assert heard() == [("due", [])]
    jobs.reload()
    assert heard() == [("reload", [])]
    jobs.delete("job")
    assert heard() == [("remove", ["job"])]


def test_a_change_is_broadcast_after_its_commit_and_never_after_a_rollback(cluster, heard, cleanup):
    def reload(tx, fails):
        store_info.ask_for_reload(tx)
        assert heard() == []
        if fails:
            raise KeyError

    with pytest.raises(KeyError):
        cluster.tempus.store.write(reload, fails=True)
    cluster.tempus.store.write(reload, fails=False)
    assert heard() == [("reload", [])]

    engine = create_engine(cluster.database_url)
    cleanup.callback(engine.dispose)
    with Session(engine) as session:
        cluster.tempus.jobs.save({**JOB, "name": "undone"}, session=session)
        session.rollback()
        cluster.tempus.jobs.save(JOB, session=session)
        assert heard() == []
        session.commit()
    assert heard() == [("upsert", ["job"])]


def test_a_real_beat_that_hardly_polls_is_woken_by_a_new_run_and_by_an_edit(cluster):
    cluster.write_app("""
        from celery_tempus.scheduler import replica
        replica.POLL = 300
    """)
    save(cluster, "job", Every(hours=1))
    cluster.beat().wait_for_log("Declared jobs")
    for count in (1, 2):  # the first could be found by the step that follows subscribing
        cluster.tempus.jobs.run("job")
        cluster.wait_for_runs("job", "sent", count=count)
    save(cluster, "job", Every(seconds=1))
    cluster.wait_for_runs("job", "sent", count=3)


def test_without_redis_postgresql_wakes_a_replica_also_after_a_lost_connection(make_cluster, start_beat):
    cluster = make_cluster("rabbitmq", "postgresql")
    cluster.write_app()
    cluster.tempus.store.migrate()
    was_woken = listen(start_beat(on=cluster))
    for name in ("before", "after"):
        wait_for(was_woken, "the subscription")
        save(cluster, name, Every(hours=1))
        wait_for(was_woken, "the change")
        with cluster.tempus.store.connections.connect() as connection:
            listeners = "pg_stat_activity WHERE query ^@ 'LISTEN' AND datname = current_database()"
            assert connection.exec_driver_sql(f"SELECT pg_terminate_backend(pid) FROM {listeners}").all() == [
                (True,)
            ]


def test_reload_makes_a_replica_apply_its_declarations_again(cluster, start_beat):
    beat = start_beat({"job": {"task": "shop.work", "schedule": 3600}})
    cluster.tempus.jobs.delete("job")
    cluster.tempus.jobs.reload()
    work_until(lambda: cluster.tempus.jobs.get("job"), "the job to return", beat)


@pytest.mark.parametrize("redis_is", ["absent", "off", "down"])
def test_polling_alone_finds_a_changed_interval(make_cluster, start_beat, redis_server, caplog, redis_is):
    cluster = make_cluster("rabbitmq" if redis_is == "absent" else "redis")
    conf = {"tempus_sync_backend": {"absent": None, "off": "off", "down": redis_server.url}[redis_is]}
    redis_server.kill()
    cluster.write_app(**conf)
    save(cluster, "job", Every(hours=1))
    beat = start_beat(on=cluster, **conf)
    listen(beat)
    assert beat.replica.step() <= 1
    save(cluster, "job", Every(seconds=1))
    work_until(lambda: len(runs_of(cluster, "job", "sent")) >= 2, "two runs", beat)
    assert len(errors(caplog)) == (1 if redis_is == "down" else 0)


def test_a_replica_subscribes_again_and_looks_for_what_it_missed(cluster, start_beat, redis_server, caplog):
    cluster.write_app(tempus_sync_backend=redis_server.url)
    was_woken = listen(start_beat(tempus_sync_backend=redis_server.url))
    wait_for(was_woken, "the subscription")
    redis_server.kill()
    wait_for(lambda: errors(caplog), "the outage to be logged")
    assert not was_woken()
    redis_server.start()
    wait_for(was_woken, "a look at what was missed")
    save(cluster, "job", Every(hours=1))
    wait_for(was_woken, "the change")
    assert len(errors(caplog)) == 1
    assert caplog.text.count("Redis pub/sub is back") == 1


def test_a_frozen_redis_fails_no_save_and_is_not_asked_for_each(cluster):
    save(cluster, "before", Every(hours=1))
    cluster.broker_server.freeze()
    instants = {f"job{number}": save(cluster, f"job{number}", Every(hours=1)) for number in range(20)}
    cluster.broker_server.thaw()
    assert {name: next_run_at(cluster, name) for name in instants} == instants
    with cluster.broker_server.client() as client:
        assert client.info("stats")["total_connections_received"] < len(instants)
