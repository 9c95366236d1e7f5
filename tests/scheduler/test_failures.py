import json
from uuid import UUID

import pytest
from sqlalchemy import text

from celery_tempus import Every
from tests.scheduler.replicas.observing import work_until
from tests.scheduler.stepping import HOUR, history, next_run_at, runs_of, save


def execute(cluster, sql, **values):
    cluster.tempus.store.write(lambda tx: tx.execute(text(sql), values))


@pytest.mark.parametrize("broker", ["redis", "rabbitmq"])
def test_a_run_that_cannot_be_published_fails_alone(make_cluster, start_beat, caplog, broker):
    cluster = make_cluster(broker)
    beat = start_beat(on=cluster)
    save(cluster, "before", Every(hours=1))
    save(cluster, "serializer", Every(hours=1), options={"serializer": "morse"})
    save(cluster, "header", Every(hours=1), options={"headers": 5})
    beat.work_at(save(cluster, "after", Every(hours=1)))
    states = {run.job: run.state for run in cluster.tempus.runs.list()}
    assert states == {"before": "sent", "serializer": "failed", "header": "failed", "after": "sent"}
    assert "morse" in runs_of(cluster, "serializer")[0].error
    assert "of serializer could not be sent" in caplog.text
    assert cluster.depth() == 2


@pytest.mark.parametrize(
    "options",
    [
        {"exchange": "absent", "routing_key": "key"},
        {"headers": {"tenant": UUID(int=7)}},
        {"headers": {"long": "x" * 200_000}},
        {"priority": "high"},
        {"immediate": True},
    ],
    ids=["exchange", "header type", "header size", "priority", "immediate"],
)
def test_a_message_that_rabbitmq_refuses_fails_only_its_own_run(make_cluster, start_beat, options):
    cluster = make_cluster("rabbitmq")
    beat = start_beat(on=cluster)
    save(cluster, "before", Every(hours=1))
    save(cluster, "astray", Every(hours=1), options=options)
    beat.work_at(save(cluster, "after", Every(hours=1)))
    work_until(lambda: runs_of(cluster, "after", "sent"), "the last run", beat)
    states = {run.job: run.state for run in cluster.tempus.runs.list()}
    assert states == {"before": "sent", "astray": "failed", "after": "sent"}
    assert cluster.depth() == 2


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("call_json", '{"task": "shop.work", "kwargs": {broken'),
        ("call_json", json.dumps({"task": "shop.work", "from_the_future": 1})),
        ("timing_json", json.dumps({"schedule": [{"lunar": "full"}]})),
    ],
)
def test_an_unreadable_job_is_kept_and_reported_while_the_others_fire(
    cluster, start_beat, caplog, column, value
):
    save(cluster, "damaged", Every(hours=1))
    instant = save(cluster, "good", Every(hours=1))
    execute(cluster, f"UPDATE tempus_jobs SET {column} = :value WHERE name = 'damaged'", value=value)
    beat = start_beat()
    beat.work_at(instant)
    beat.work_at(instant + HOUR)
    assert history(cluster, "good") == [(instant, "sent"), (instant + HOUR, "sent")]
    assert {job.name: bool(job.problem) for job in cluster.tempus.jobs} == {"damaged": True, "good": False}
    assert caplog.text.count("Job 'damaged' does not fire") == 1


@pytest.mark.parametrize(
    "refused", ["INSERT ON tempus_runs", "UPDATE ON tempus_jobs", "UPDATE OF state ON tempus_runs"]
)
def test_nothing_is_repeated_while_the_database_refuses_writes(cluster, start_beat, caplog, refused):
    beat = start_beat()
    instant = save(cluster, "job", Every(hours=1))
    execute(cluster, f"CREATE TRIGGER refuse BEFORE {refused} BEGIN SELECT RAISE(ABORT, 'no writes'); END")
    for minutes in range(3):
        beat.work_at(instant + minutes * HOUR / 60)
    assert "no writes" in caplog.text
    assert cluster.depth() == len(history(cluster, "job"))
    execute(cluster, "DROP TRIGGER refuse")
    beat.work()
    assert history(cluster, "job") == [(instant, "sent")]
    assert cluster.depth() == 1


def test_jobs_outlive_a_flushed_redis_and_a_cut_connection(cluster, start_beat):
    beat = start_beat({"declared": {"task": "shop.work", "schedule": HOUR}})
    instant = save(cluster, "saved", Every(hours=1))
    beat.work_at(instant)
    cluster.broker_server.flush()
    cluster.broker_server.cut_connections()
    beat.work_at(instant + HOUR)
    assert [job.name for job in cluster.tempus.jobs] == ["declared", "saved"]
    assert [run.state for run in cluster.tempus.runs.list()] == ["sent"] * 4
    assert cluster.depth() == 2


def test_beat_does_not_need_the_result_backend(cluster, start_beat, redis_server):
    entries = {"job": {"task": "shop.work", "schedule": HOUR}}
    beat = start_beat(entries, result_backend=redis_server.new_broker())
    instant = next_run_at(cluster, "job")
    beat.work_at(instant)
    redis_server.cut_connections()
    beat.work_at(instant + HOUR)
    redis_server.stop()
    beat.work_at(instant + 2 * HOUR)
    assert history(cluster, "job") == [(instant + n * HOUR, "sent") for n in range(3)]
    assert [bool(message.headers["ignore_result"]) for message in cluster.messages()] == [False] * 3


def test_a_priority_that_is_no_number_stops_nothing(make_cluster, start_beat):
    cluster = make_cluster(database="postgresql")
    beat = start_beat(on=cluster)
    instant = save(cluster, "job", Every(hours=1), options={"priority": "high"})
    beat.work_at(instant)
    beat.work_at(instant + HOUR)
    assert history(cluster, "job") == [(instant, "sent"), (instant + HOUR, "sent")]
