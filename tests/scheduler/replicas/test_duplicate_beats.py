"""Beats of one app that were left on separate default files."""

from types import SimpleNamespace

import pytest

from celery_tempus.engine.cluster import replicas
from tests.scheduler.replicas.observing import errors, work_until

TICKING = {"tick": {"task": "shop.work", "schedule": 1}}


@pytest.fixture
def start_in(cluster, start_beat, tmp_path, monkeypatch):
    """`start_in(folder)`: a beat on the default file of that folder."""

    def start(folder, broker_url=cluster.broker_url, entries=TICKING, **conf):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        return start_beat(entries, on=SimpleNamespace(broker_url=broker_url, database_url=None), **conf)

    return start


def is_scheduling(beat):
    return bool(beat.store.read(replicas.live))


def has_ever_scheduled(beat):
    return bool(beat.store.read(lambda tx: tx.all(tx.tables.jobs.select())))


def wait_for_ticks(cluster, count, *beats):
    goal = cluster.depth() + count
    work_until(lambda: cluster.depth() >= goal, f"{count} more messages", *beats)


def test_the_younger_stands_by_through_a_flush_and_takes_over_when_the_elder_stops(cluster, start_in, caplog):
    elder, younger = start_in("one"), start_in("two")
    wait_for_ticks(cluster, 1, younger, elder)
    cluster.broker_server.flush()
    with cluster.broker_server.client() as client:
        work_until(lambda: client.keys("*default_files*"), "the younger to be back first", younger)
    wait_for_ticks(cluster, 4, younger, elder)
    assert not has_ever_scheduled(younger)
    (message,) = errors(caplog)
    assert "tempus_database_url" in message

    elder.stop()
    cluster.messages()
    wait_for_ticks(cluster, 1, younger)


def test_the_younger_waits_for_an_elder_that_is_slower_to_find_redis_again(cluster, start_in, caplog):
    elder, younger = start_in("one"), start_in("two")
    server = cluster.broker_server
    server.flush()
    server.stop()
    # Each leaves Redis alone for a while after a failure, and the elder's while starts later.
    clock = younger.store.clock
    began = clock.now()
    work_until(lambda: (clock.now() - began).total_seconds() > 5.5, "the younger's pause to run out", younger)
    elder.work()
    server.start()
    with server.client() as client:
        work_until(
            lambda: has_ever_scheduled(younger) or client.hlen("tempus_default_files:shop") == 2,
            "both to be back",
            younger,
            elder,
        )
    assert not has_ever_scheduled(younger)


@pytest.mark.parametrize(
    ("own", "are_duplicates"),
    [
        ({"entries": {"tock": {"task": "bank.work", "schedule": 1}}, "task_default_queue": "bank"}, False),
        ({"task_default_queue": "bank"}, False),
        ({"task_routes": {"shop.work": {"queue": "bank"}}}, False),
        ({"entries": {**TICKING, "added": {"task": "shop.work", "schedule": 60}}}, True),
    ],
)
def test_services_of_one_name_both_fire_unless_they_have_the_same_job(cluster, start_in, own, are_duplicates):
    beats = [start_in("one"), start_in("two", **own)]
    assert [is_scheduling(beat) for beat in beats] == [True, not are_duplicates]
    if not are_duplicates:
        work_until(lambda: cluster.depth() and cluster.depth("bank"), "a message of each", *beats)


def test_beats_on_one_file_or_on_other_redis_databases_are_no_duplicates(cluster, start_in, caplog):
    beats = [start_in("one"), start_in("one"), start_in("two", cluster.broker_url.replace("/0", "/1"))]
    assert [len(beat.store.read(replicas.live)) for beat in beats] == [2, 2, 1]
    assert errors(caplog) == []
