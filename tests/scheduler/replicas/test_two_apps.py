"""A store serves one app, and remembers which."""

from celery_tempus.queries import health
from tests.cli.terminal import Terminal
from tests.scheduler.replicas.observing import errors, members, work_until


def entry(name):
    return {name: {"task": "shop.work", "schedule": 3600}}


def active_jobs(cluster):
    return [job.name for job in cluster.tempus.jobs if not job.paused]


def problems(cluster):
    store = cluster.tempus.store
    return {alert.kind: alert.message for alert in store.read(health.problems, store.settings)}


def test_a_restart_does_not_hand_the_store_to_another_app_and_the_command_does(cluster, start_beat, caplog):
    first, other = start_beat(entry("ours")), start_beat(entry("theirs"), name="bank")
    first.stop()
    other.replica._membership.check_in_soon()
    other.work()
    assert members(cluster) == []
    first = start_beat(entry("ours"))
    assert active_jobs(cluster) == ["ours"]
    (message,) = errors(caplog)
    assert "tempus rename-app bank" in message
    assert "no job of 'bank' is scheduled" in problems(cluster)["beat_standing_by"]

    cli = Terminal(cluster.database_url)
    assert "Nothing was changed" in cli("rename-app bank", 1).output
    assert "is empty" in cli("rename-app '' --yes", 1).output
    cli("rename-app bank --yes")
    work_until(
        lambda: active_jobs(cluster) == ["theirs"] and len(errors(caplog)) == 2, "the move", first, other
    )
    assert [member.app for member in members(cluster)] == ["bank"]


def test_a_refused_declaration_is_a_problem_for_as_long_as_its_beat_runs(cluster, start_beat):
    beat = start_beat({"bad": {"task": "shop.work", "schedule": "never o'clock"}, **entry("good")})
    assert "'bad'" in problems(cluster)["job_refused"]
    beat.stop()
    start_beat(entry("good"))
    assert problems(cluster) == {}


def test_a_beat_with_nothing_due_tells_that_it_has_lost_its_broker(cluster):
    cluster.write_app(tempus_alert_after=1)
    cluster.beat()
    work_until(lambda: problems(cluster) == {}, "all to be well")
    cluster.broker_server.stop()
    assert "is not available" in work_until(lambda: problems(cluster).get("not_sending"), "the problem")
    cluster.broker_server.start()
    work_until(lambda: problems(cluster) == {}, "all to be well again")
