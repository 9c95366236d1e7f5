from datetime import timedelta

import pytest

from celery_tempus.engine.jobs import due, planning
from tests.scheduler.bursts import first_arguments, save_burst, states, take_sent
from tests.scheduler.stepping import move_to, save
from tests.support.driver import START, at

COUNT = 2 * planning.BATCH + 50


def begin_burst(cluster, beat, instant):
    move_to(cluster, instant)
    beat.store.clock.expire()
    for _ in range(10):
        beat.replica.step()
        if cluster.depth():
            break
    assert 0 < cluster.depth() <= planning.BATCH


def leased(cluster):
    runs = cluster.tempus.store.tables.runs
    return cluster.tempus.store.read(lambda tx: tx.all(runs.select().where(runs.c.wake_at > runs.c.due_at)))


def test_a_replica_that_stops_gives_back_what_it_fetched_ahead(cluster, start_beat):
    leaving, staying = start_beat(), start_beat()
    begin_burst(cluster, leaving, save_burst(cluster, COUNT))
    leaving.stop()
    assert states(cluster) == {"sent", "pending"}
    assert leased(cluster) == []
    staying.work_at(cluster.tempus.store.now())
    assert sorted(first_arguments(take_sent(staying))) == list(range(COUNT))


def test_a_broker_failure_gives_back_what_was_fetched_ahead(cluster, start_beat):
    beat = start_beat()
    begin_burst(cluster, beat, save_burst(cluster, COUNT))
    with cluster.broker_server.client() as client:
        client.config_set("maxmemory", 1)
        beat.work()
        assert states(cluster) == {"sent", "pending"}
        assert leased(cluster) == []
        client.config_set("maxmemory", 0)
    beat.work()
    assert sorted(first_arguments(take_sent(beat))) == list(range(COUNT))


def test_a_frequent_job_is_published_first_in_a_burst_at_its_own_instant(cluster, start_beat):
    beat = start_beat()
    instant = save_burst(cluster, COUNT)
    save(cluster, "often", {"every": 60}, args=["often"], starts_at=instant)
    beat.work_at(instant)
    sent = first_arguments(take_sent(beat))
    assert (sent[0], len(sent)) == ("often", COUNT + 1)


@pytest.mark.parametrize("others", [0, 2 * due.OVERTAKING], ids=["alone", "among a second burst"])
def test_a_frequent_job_overtakes_a_burst_in_progress(driver, others):
    daily = {"task": "work", "schedule": {"every": "1d"}}
    for name, count, instant in (("first", COUNT, at(10)), ("second", others, at(11))):
        starts_at = instant - timedelta(days=1)
        driver.jobs.save_many({"name": f"{name}{n}", "starts_at": starts_at, **daily} for n in range(count))
    driver.save("frequent", every=11)

    def next_batch(seconds):
        driver.move_to(seconds)
        return [run.job for run in driver.store.write(planning.plan, START, {}, take=True).taken.runs]

    assert "frequent" not in next_batch(10)
    jobs = next_batch(11)
    assert jobs[0] == "frequent"
    assert len(jobs) == len(set(jobs))
    assert jobs[-1].startswith("first")
