"""Keys and bulk submits together with limits and workflows, as an application's own tests see them."""

import asyncio
from datetime import timedelta

from celery import group

from celery_tempus import Limit, Retry, TempusTask


def test_a_list_is_limited_by_each_items_own_arguments(app, tempus, sandbox):
    @app.task(base=TempusTask, shared=False, limits=[Limit("api", per="partner", rate="1/m")])
    def sync(partner): ...

    began = sandbox.now
    tempus.submit_many(sync.s(partner) for partner in "aab")
    started = [
        (run.args[0], (run.started_at - began) // timedelta(minutes=1)) for run in sandbox.advance("2m")
    ]
    assert sorted(started) == [("a", 0), ("a", 1), ("b", 0)]


def test_a_busy_key_keeps_its_place_in_a_limits_line(app, tempus, sandbox):
    @app.task(base=TempusTask, shared=False, limits=[Limit("api", rate="1/m")])
    def sync(name): ...

    ran = []
    for _ in range(30):
        tempus.submit(sync.s("keyed"), after="5s", max_wait="15s", key="k")
        tempus.submit(sync.s("other"))
        ran += [run.args[0] for run in sandbox.advance("10s") if run.state == "succeeded"]
    assert ran.index("keyed") == 1


def test_workflows_are_submitted_in_bulk_and_replaced_by_their_key(app, tempus, sandbox):
    @app.task(shared=False)
    def total(numbers):
        return sum(numbers)

    def workflow(number):
        return group(total.s([number]), total.s([1])) | total.s()

    keyed = {"after": "1h", "max_wait": "1m", "key": "k"}
    alone, replaced, latest = tempus.submit_many(
        [workflow(1), {"signature": workflow(2), **keyed}, {"signature": workflow(3), **keyed}]
    )
    assert (alone.wait(0), latest.wait(60)) == (2, 4)
    assert (tempus.runs.get(replaced.id).state, tempus.runs.get(key="k").id) == ("cancelled", latest.id)
    assert tempus.runs.list(workflow=replaced.id) == []
    assert len(asyncio.run(tempus.aio.runs.list(workflow=latest.id))) == 3

    waiting = tempus.submit(workflow(4), **keyed)
    assert tempus.runs.cancel(key="k")
    assert [(run.id, run.state) for run in sandbox.advance("2h")] == []
    assert tempus.runs.get(waiting.id).state == "cancelled"


def test_a_key_stops_a_workflow_only_before_its_first_step_starts(app, tempus, sandbox):
    ran = []

    @app.task(shared=False)
    def note(name):
        ran.append(name)

    def workflow(name, first_in):
        return note.si(f"{name}1").set(countdown=first_in) | note.si(f"{name}2").set(countdown=60)

    for name, first_in in (("a", 60), ("b", 0), ("c", 0)):
        tempus.submit(workflow(name, first_in), key="k", max_wait="1h")
        sandbox.advance("1s")
    sandbox.advance("10m")
    assert ran == ["b1", "b2", "c1", "c2"]


def test_a_single_call_takes_a_retry_as_a_step_does(app, tempus, sandbox):
    @app.task(base=TempusTask, shared=False)
    def flaky():
        raise ConnectionError

    twice = Retry(attempts=2)
    calls = [
        tempus.submit(flaky.s().set(retry=twice)),
        flaky.apply_async(retry=twice),
        flaky.apply_async(retry=False),  # Celery's own option, which leaves the task's policy in force
    ]
    sandbox.advance("1h")
    assert [tempus.runs.get(call.id).attempt for call in calls] == [2, 2, 5]
