from collections import Counter
from datetime import timedelta

from celery_tempus.engine.cluster import leader
from celery_tempus.scheduler import maintenance
from celery_tempus.scheduler.election import Election
from tests.scheduler.replicas.observing import leader_of, listen, members, work_until
from tests.scheduler.stepping import runs_of
from tests.support.driver import Driver, race
from tests.support.waiting import wait_for

LEASE = leader.LEADER_LEASE.total_seconds()


def candidates(pair):
    return Election(pair[0].store, "first"), Election(pair[1].store, "second")


def test_one_of_many_candidates_wins_each_round(pair, database_url, cleanup):
    drivers = [*pair, *(cleanup.enter_context(Driver(database_url, pair[0].clock)) for _ in range(3))]
    elections = [Election(driver.store, str(number)) for number, driver in enumerate(drivers)]
    for number in range(5):
        pair[0].move_to(number * 2 * LEASE)
        won = race([election.campaign for election in elections])
        assert sum(won) == 1
        assert pair[0].store.read(leader.current) == str(won.index(True))


def test_a_leader_keeps_its_place_until_it_falls_silent_and_cannot_take_it_back(pair):
    driver, (first, second) = pair[0], candidates(pair)
    for seconds in range(20):
        driver.move_to(seconds)
        assert first.campaign()
        assert not second.campaign()
    driver.move_to(19 + LEASE / 2)
    assert not second.campaign()
    driver.move_to(20 + LEASE)
    assert not first.is_leader
    assert second.campaign()
    assert not first.campaign()
    assert driver.store.read(leader.current) == "second"


def test_resigning_frees_the_lease_at_once_but_never_that_of_a_successor(pair):
    driver, (first, second) = pair[0], candidates(pair)
    assert first.campaign()
    first.resign()
    assert not first.is_leader
    assert second.campaign()
    driver.move_to(LEASE + 1)
    assert first.campaign()
    second.resign()
    assert driver.store.read(leader.current) == "first"


def test_a_clock_that_is_set_back_leaves_one_leader(pair):
    driver, (first, second) = pair[0], candidates(pair)
    assert first.campaign()
    driver.move_to(-3600)
    assert second.campaign()
    assert not first.campaign()


def test_a_clean_stop_hands_over_without_waiting_for_the_lease_or_the_next_attempt(
    cluster, start_beat, monkeypatch
):
    monkeypatch.setattr(leader, "LEADER_LEASE", timedelta(hours=1))
    monkeypatch.setattr(maintenance, "_PASS_EVERY", 3600)
    first, second = start_beat(), start_beat()
    first_id, second_id = (row.id for row in members(cluster))
    listen(first)
    wait_for(lambda: leader_of(cluster) == first_id, "the first to lead")
    wait_for(listen(second), "the second to subscribe")
    first.stop()
    wait_for(lambda: leader_of(cluster) == second_id, "the second to lead")
    assert [row.id for row in members(cluster)] == [second_id]


def test_a_lone_replica_that_outslept_its_lease_leads_and_fires_again(cluster, start_beat):
    beat = start_beat({"job": {"task": "shop.work", "schedule": 600}})
    listen(beat)
    its_id = wait_for(lambda: leader_of(cluster), "a leader")
    cluster.move_clock(605)
    assert not members(cluster)
    work_until(lambda: runs_of(cluster, "job", "sent"), "a run", beat)
    work_until(lambda: members(cluster) and leader_of(cluster) == its_id, "it to lead again", beat)


def test_real_beats_miss_and_repeat_nothing_when_the_leader_is_frozen_and_the_next_is_killed(make_cluster):
    cluster = make_cluster(database="postgresql")
    cluster.write_app("""
        @scheduled(Every(seconds=1), name="tick", catch_up="none", overlap="allow")
        @app.task
        def tick():
            note("ticked")
    """)
    cluster.worker(pool="solo")
    beats = {str(beat.pid): beat for beat in (cluster.beat("--max-interval", 300), cluster.beat())}
    wait_for(lambda: len(members(cluster)) == 2, "both to join")
    by_id = {row.id: beats[row.name.rpartition(":")[2]] for row in members(cluster)}
    first = wait_for(lambda: by_id.get(leader_of(cluster)), "a leader")
    (second,) = set(beats.values()) - {first}
    cluster.wait_for_runs("tick", "succeeded")

    first.freeze()
    wait_for(lambda: by_id.get(leader_of(cluster)) is second, "the other to lead")
    first.thaw()
    first.wait_for_log("no longer leads")
    assert by_id[leader_of(cluster)] is second
    second.kill()
    wait_for(lambda: by_id.get(leader_of(cluster)) is first, "the first to lead again")
    cluster.wait_for_runs("tick", "succeeded", count=len(runs_of(cluster, "tick")) + 1)
    assert first.stop() == 0
    assert leader_of(cluster) is None

    runs = runs_of(cluster, "tick")
    grid = [runs[0].planned_at + timedelta(seconds=number) for number in range(len(runs))]
    assert [run.planned_at for run in runs] == grid
    cluster.wait_for_runs("tick", "succeeded", count=len(runs))
    assert Counter(entry["task_id"] for entry in cluster.ledger()) == Counter(run.id for run in runs)
