"""Workers and operators that act on one workflow at the same moment, on each database."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from celery_tempus.engine.runs import cancelling, runs
from celery_tempus.model.run import UNFINISHED
from tests.support.driver import race

ROUNDS = 15
CHORD = {"chain": [{"group": [{"task": "left"}, {"task": "right"}]}, {"task": "join"}]}


def test_the_last_two_steps_of_a_group_end_together_and_the_join_fires_once(make_driver):
    one, other = make_driver(), make_driver()
    for _ in range(ROUNDS):
        workflow = one.submit(CHORD).id
        left, right = one.dispatch()
        claims = race([partial(one.claim, left), partial(other.claim, right)])
        race([partial(one.finish, claims[0], "L"), partial(other.finish, claims[1], "R")])

        [join] = one.work("joined")
        assert (join.task, join.args) == ("join", [["L", "R"]])
        assert one.runs.get(workflow).result == "joined"


def test_a_cancel_that_meets_a_claim_and_an_ending_leaves_nothing_unfinished(make_driver):
    one, other, operator = make_driver(), make_driver(), make_driver()
    for _ in range(ROUNDS):
        workflow = one.submit(CHORD).id
        left, right = one.dispatch()
        first = one.claim(left)
        _, second, _ = race(
            [partial(one.finish, first), partial(other.claim, right), partial(operator.runs.cancel, workflow)]
        )
        one.advance_workflows()
        if second:
            assert one.runs.get(right.run_id).cancel_requested
            other.finish(second)

        assert one.work() == []
        assert one.runs.get(workflow).state == "cancelled"
        assert one.runs.list(state=UNFINISHED) == []


@pytest.mark.parametrize("database_url", ["postgresql", "mariadb"], indirect=True)  # SQLite has one writer
@pytest.mark.parametrize("held", ["the workflow", "the join"])
def test_a_steps_ending_does_not_wait_for_a_run_that_a_cancel_has_locked(make_driver, held):
    """A cancel locks the run and then the canvas, so waiting for it would be a deadlock."""
    worker, operator = make_driver(), make_driver()
    workflow = worker.submit(CHORD).id
    left, last = map(worker.claim, worker.dispatch())
    worker.finish(left)
    if held == "the workflow":
        worker.finish(last)
        last = worker.start()
    run_id = workflow if held == "the workflow" else worker.runs.list(workflow=workflow, task="join")[0].id

    with ThreadPoolExecutor(1) as pool:

        def cancel(tx):
            runs.find(tx, run_id, lock=True)
            assert pool.submit(worker.finish, last).result(timeout=20)
            cancelling.cancel(tx, run_id, "No longer wanted.")

        operator.store.write(cancel)
    assert worker.work() == []
    assert worker.runs.get(workflow).state == ("succeeded" if held == "the workflow" else "cancelled")
