"""Old and new code side by side."""

import pytest

from tests.scheduler.replicas.observing import members, pass_time, work_until
from tests.scheduler.stepping import HOUR, history, next_run_at, runs_of

HOURLY = {"task": "shop.work", "schedule": HOUR}
OLD = {"shared": {**HOURLY, "args": ["old"]}, "dropped": HOURLY}
NEW = {"shared": {**HOURLY, "args": ["new"]}, "added": HOURLY}


def paused(cluster):
    return [job.name for job in cluster.tempus.jobs if job.paused]


def version(cluster):
    return cluster.tempus.jobs.get("shared").args[0]


def clocks(cluster):
    return {job.name: job.next_run_at for job in cluster.tempus.jobs if not job.paused}


@pytest.mark.parametrize("database", ["sqlite", "postgresql", "mariadb"])
def test_a_rolling_deploy_changes_each_job_once_and_moves_no_clock(make_cluster, start_beat, database):
    cluster = make_cluster(database=database)
    old_one, old_two = start_beat(OLD, on=cluster), start_beat(OLD, on=cluster)
    instant = next_run_at(cluster, "shared")
    new_one = start_beat(NEW, on=cluster)
    pass_time(cluster, 2, old_one, old_two, new_one)
    before = {job.name: (job.updated_at, job.next_run_at) for job in cluster.tempus.jobs}
    assert version(cluster) == "new"

    old_one.stop()
    new_two = start_beat(NEW, on=cluster)
    pass_time(cluster, 3, new_one, new_two, old_two)
    assert {job.name: (job.updated_at, job.next_run_at) for job in cluster.tempus.jobs} == before
    assert paused(cluster) == []

    old_two.stop()
    pass_time(cluster, 2, new_one, new_two)
    assert paused(cluster) == ["dropped"]
    new_one.work_at(instant)
    assert history(cluster, "shared") == [(instant, "sent")]
    arguments = {message.headers["id"]: message.decode()[0] for message in cluster.messages()}
    assert arguments[runs_of(cluster, "shared")[0].id] == ["new"]


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_an_old_replica_that_restarts_during_a_deploy_does_no_lasting_harm(cluster, start_beat, ending):
    new = start_beat(NEW)
    before = clocks(cluster)
    old = start_beat(OLD)
    pass_time(cluster, 3, new, old)
    assert (version(cluster), paused(cluster)) == ("old", [])
    if ending == "stopped":
        old.stop()
    pass_time(cluster, 2 if ending == "stopped" else 12, new)
    assert (version(cluster), paused(cluster)) == ("new", ["dropped"])
    assert clocks(cluster) == before


def test_an_old_replica_that_came_and_went_between_two_check_ins_does_no_lasting_harm(cluster, start_beat):
    new = start_beat(NEW)
    start_beat(OLD).stop()
    pass_time(cluster, 2, new)
    assert (version(cluster), paused(cluster)) == ("new", ["dropped"])


def test_a_rolled_back_deploy_restores_the_old_declarations(cluster, start_beat):
    old = start_beat(OLD)
    before = clocks(cluster)
    new = start_beat(NEW)
    pass_time(cluster, 2, old, new)
    new.stop()
    pass_time(cluster, 2, old)
    assert (version(cluster), paused(cluster)) == ("old", ["added"])
    assert clocks(cluster) == before


@pytest.mark.parametrize("asked_to_reload", [False, True])
def test_the_first_replica_back_from_an_outage_retires_nothing(cluster, start_beat, asked_to_reload):
    old, new = start_beat(OLD), start_beat(NEW)
    pass_time(cluster, 2, old, new)
    cluster.move_clock(30)  # nobody checks in, as when the database is down
    if asked_to_reload:
        cluster.tempus.jobs.reload()
    pass_time(cluster, 2, new)
    assert len(members(cluster)) == 1
    assert paused(cluster) == []
    pass_time(cluster, 2, old, new)
    assert len(members(cluster)) == 2
    assert paused(cluster) == []
    old.stop()
    assert work_until(lambda: paused(cluster), "the old one's job to be retired", new) == ["dropped"]
    assert version(cluster) == "new"


def test_a_replica_started_during_an_outage_waits_for_the_others_before_it_retires_their_jobs(
    make_cluster, start_beat
):
    cluster = make_cluster(database="postgresql", private=True)
    start_beat(OLD, on=cluster)
    cluster.move_clock(30)
    cluster.database_server.stop()
    new = start_beat(NEW, on=cluster)
    cluster.database_server.start()
    new.work()
    assert (version(cluster), paused(cluster)) == ("new", [])
    assert work_until(lambda: paused(cluster), "the old one to be given up", new) == ["dropped"]
