import pytest

from tests.support.driver import race


def test_the_same_arguments_share_a_run_however_they_are_spelled(shop):
    task = shop.tasks.by_arguments
    first = task.delay(1, options={"a": 1, "b": 2})
    same = [task.delay(1, "csv", {"b": 2, "a": 1}), task.delay(options={"a": 1, "b": 2}, customer=1)]
    other = task.delay(1, "pdf")

    assert {call.id for call in same} == {first.id} != {other.id}
    shop.started(first)
    shop.finish(other)
    shop.finish(first)
    assert shop.result(same[0]) == ("SUCCESS", "done")


@pytest.mark.parametrize("name", ["by_name", "by_function"])
def test_lock_key_narrows_the_arguments(shop, name):
    task = shop.app.tasks[name]
    first, same, other = task.delay(1), task.delay(1, form="pdf"), task.delay(2)

    assert first.id == same.id != other.id
    shop.started(first)
    shop.finish(other)
    shop.finish(first)


def test_racing_callers_get_one_run(shop):
    calls = race([lambda: shop.tasks.by_arguments.apply_async(["raced"], ignore_result=True)] * 6)

    assert len({call.id for call in calls}) == 1
    shop.finish(calls[0])
    assert shop.story(calls[0]) == ("succeeded", 1)


@pytest.mark.parametrize("kind", ["queue", "canvas", "job"])
def test_a_run_that_cannot_be_shared_waits_its_turn(shop, kind):
    task = shop.tasks.in_line if kind == "queue" else shop.tasks.single
    first = task.delay("hold", kind)
    shop.started(first)
    if kind == "job":
        second = shop.run_job("single", "single", "hold", kind)
        shop.cluster.processes[1].wait_for_log(f"Dropped a message for run {second.id}")
    else:
        second = task.apply_async(["hold", kind], link=shop.tasks.echo.s() if kind == "canvas" else None)
    shop.cluster.release(second.id)
    shop.finish(first)

    assert second.id != first.id
    assert shop.story(second) == ("succeeded", 1)
    assert shop.notes("released", first)[0]["time"] <= shop.notes("start", second)[0]["time"]


def test_a_call_joins_the_running_run_of_a_job(shop):
    run = shop.run_job("joined", "single", "hold", "joined")
    shop.started(run)
    call = shop.tasks.single.delay("hold", "joined")

    assert call.id == run.id
    shop.finish(run)
    assert shop.result(call) == ("SUCCESS", "done")


@pytest.mark.parametrize(
    ("how", "state"), [("revoke", "cancelled"), ("cancel", "cancelled"), ("expire", "missed")]
)
def test_a_call_that_never_starts_gives_up_its_lock(shop, how, state):
    task = shop.tasks.single
    first = task.apply_async(["ok", how], queue="unserved", expires=1 if how == "expire" else None)
    if how == "revoke":
        first.revoke()
    elif how == "cancel":
        assert shop.runs.cancel(first.id)

    assert shop.story(first) == (state, 0)
    assert shop.runs.get(first.id).reason
    assert shop.result(first)[0] == "REVOKED"
    assert shop.story(task.delay("ok", how)) == ("succeeded", 1)
