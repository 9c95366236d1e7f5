import pytest

from celery_tempus import Job, Link, Retry
from tests.support.messages import publish_again
from tests.support.waiting import wait_for

FIVE = Retry(attempts=5, delay=0.01)


@pytest.mark.parametrize(
    ("task", "steps", "retry", "state", "starts"),
    [
        ("plain", ["raise"], None, "failed", 1),
        ("plain", ["raise"], Retry(attempts=2, delay=0.01), "failed", 2),
        ("plain", ["raise", "raise", "ok"], FIVE, "succeeded", 3),
        ("plain", ["give up"], FIVE, "failed", 1),
        ("plain", ["retry"], Retry(attempts=9, delay=0.01), "failed", 4),
        ("plain", ["retry", "retry", "ok"], Retry(attempts=1), "succeeded", 3),
        ("auto", ["raise"], None, "failed", 3),
        ("auto", ["raise"], FIVE, "failed", 3),
        ("plain", ["ignore"], FIVE, "succeeded", 1),
        ("plain", ["reject"], FIVE, "failed", 1),
        ("late", ["requeue"], None, "failed", 3),
        ("late", ["requeue", "ok"], None, "succeeded", 2),
        ("plain", ["replace"], FIVE, "succeeded", 1),
        ("plain", ["die"], None, "lost", 1),
        ("plain", ["exit"], None, "lost", 1),
        ("late", ["die"], None, "lost", 1),
        ("redelivered", ["die"], None, "lost", 3),
        ("revived", ["die"], None, "lost", 2),
        ("plain", ["unpicklable"], None, "failed", 1),
        ("plain", ["unprintable"], None, "failed", 1),
        ("plain", ["odd error"], None, "failed", 1),
        ("plain", ["unpicklable", "unprintable", "odd error", "ok"], FIVE, "succeeded", 4),
        ("plain", ["object"], FIVE, "failed", 1),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, list) else None,
)
def test_an_ending_is_recorded_and_retried_as_asked(shop, request, task, steps, retry, state, starts):
    handle = shop.run_job(request.node.callspec.id, task, *steps, retry=retry)

    assert shop.story(handle) == (state, starts)
    counted = [(entry["attempt"], entry["retries"]) for entry in shop.notes("start", handle)]
    assert counted == [(number + 1, number) for number in range(starts)]
    assert shop.runs.get(handle.id).attempt == starts
    is_dead = handle.id in [run.id for run in shop.tempus.dlq.list()]
    assert is_dead == (state in ("failed", "lost"))


def test_a_result_with_a_nul_and_a_surrogate_is_recorded(shop):
    handle = shop.tempus.submit(shop.tasks.plain.s("odd result").set(ignore_result=True))
    assert shop.story(handle) == ("succeeded", 1)


@pytest.mark.parametrize(("step", "error"), [("hold", "SoftTimeLimit"), ("stubborn", "TimeLimit")])
def test_a_time_limit_fires_only_the_timeout_link_and_frees_the_lock(shop, step, error):
    links = [Link(f"{step}-{on}", on=on) for on in ("timeout", "failure")]
    shop.jobs.save_many([Job(name=link.job, task="echo") for link in links])
    handle = shop.run_job(step, "plain", step, timeout=2, then=links, retry=FIVE)

    assert shop.story(handle) == ("timeout", 1)
    assert shop.runs.get(handle.id).error.startswith(error)
    assert [run.parent_id for run in shop.runs.list(job=f"{step}-timeout")] == [handle.id]
    assert shop.runs.list(job=f"{step}-failure") == []
    assert shop.story(shop.run_job(step, "plain", "ok")) == ("succeeded", 1)


@pytest.mark.parametrize("how", ["cancel", "revoke"])
def test_a_running_call_is_stopped_and_not_retried(shop, how):
    call = shop.tasks.durable.delay("hold")
    shop.started(call)
    if how == "cancel":
        assert shop.runs.cancel(call.id)
    else:
        call.revoke(terminate=True)

    assert shop.story(call) == ("cancelled", 1)
    assert shop.result(call)[0] == "REVOKED"


def test_replace_stops_the_body_before_the_next_one_starts(shop):
    shop.jobs.save(Job(name="newest", task="plain", args=["hold"], schedule={"every": 2}, overlap="replace"))

    def bodies():
        ids = {run.id for run in shop.runs.list(job="newest")}
        return [entry for entry in shop.cluster.ledger("start") if entry["task_id"] in ids]

    wait_for(lambda: bodies()[1:], "a second body")
    shop.jobs.pause("newest")
    first, second = (shop.runs.get(entry["task_id"]) for entry in bodies()[:2])
    assert bodies()[0]["pid"] not in shop.cluster.processes[1].children()
    assert first.state == "cancelled"
    assert first.finished_at <= second.started_at
    for run in shop.runs.list(job="newest"):
        shop.cluster.release(run.id)


def test_a_task_that_no_worker_knows_is_a_dead_letter(shop):
    run = shop.ended(shop.run_job("unknown", "nowhere"))
    assert run.state == "failed"
    assert "no task named nowhere" in run.reason


def test_the_management_task_replays_a_dead_letter_once(shop):
    dead = shop.ended(shop.run_job("replayed", "plain", "raise"))

    def replay():
        return shop.result(shop.app.send_task("tempus.replay_dlq", kwargs={"job": "replayed"}))[1]

    [replayed] = replay()
    run = shop.ended(shop.runs.get(replayed["run"]))
    assert (replayed["dead_letter"], run.parent_id, run.trigger) == (dead.id, dead.id, "replay")
    again = shop.app.send_task("tempus.replay_dlq", kwargs={"ids": [dead.id]})
    assert shop.result(again) == ("SUCCESS", [])


def test_a_link_fires_once_when_the_process_dies_just_after_finishing(shop):
    shop.jobs.save(Job(name="follower", task="echo"))
    links = [Link("follower", pass_result=True)]
    handle = shop.run_job("dies-after", "redelivered", "ok", then=links, queue="by-hand")
    [message] = wait_for(lambda: shop.cluster.messages("by-hand"))
    publish_again(shop.cluster, message)
    assert shop.story(handle) == ("succeeded", 1)

    def is_copy_dropped():
        publish_again(shop.cluster, message)
        return f"Dropped a message for run {handle.id}" in shop.cluster.processes[1].log

    wait_for(is_copy_dropped)
    [follower] = shop.runs.list(job="follower")
    assert shop.ended(follower).result == "done"
    assert shop.story(handle) == ("succeeded", 1)
    assert shop.result(handle) == ("SUCCESS", "done")


@pytest.mark.parametrize(("step", "last"), [("ok", "succeeded"), ("raise", "dead")])
def test_signals_tell_each_step_although_their_receiver_raises(shop, step, last):
    handle = shop.run_job("heard", "plain", "raise", step, retry=Retry(attempts=2, delay=0.01))

    wait_for(lambda: shop.notes("signal", handle)[3:], "four signals")
    heard = sorted(entry["name"] for entry in shop.notes("signal", handle))
    assert heard == sorted(["started", "retrying", "started", last])
