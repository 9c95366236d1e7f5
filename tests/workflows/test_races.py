"""Workers and operators that act on one workflow at the same moment, on each database."""

from functools import partial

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
