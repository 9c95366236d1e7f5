"""The checker on made-up storms, in which one job has the instants 110, 120 and 130."""

from dataclasses import replace

import pytest

from tests.chaos.checker import check, expected_instants
from tests.chaos.records import Attempt, Body, Edit, Evidence, Harm, Row, Rule

LIFE = [Edit("resume", "job", 101, 102), Edit("pause", "job", 135, 136)]
BEATS = ("a", "b")


def row(instant, state, **changes):
    return replace(Row(f"run{instant}", "job", state, "schedule", instant, instant, instant), **changes)


def body(instant, **changes):
    usual = Body("job", f"run{instant}", 1, "schedule", instant, "w", instant, instant + 1, "returned")
    return replace(usual, **changes)


def ran(instant, state="succeeded", seconds=1, **changes):
    attempts = (Attempt(1, state, "w", instant, instant + seconds),)
    return row(instant, state, **{"finished": instant + seconds, "attempts": attempts, **changes})


def storm(*records, first=None, **rule):
    """The runs of 110 and 130 succeeded; `records` tell the rest."""
    records = [*(first or [ran(110), body(110)]), ran(130), body(130), *LIFE, *records]
    rows, bodies, edits, harms = ([r for r in records if type(r) is kind] for kind in (Row, Body, Edit, Harm))
    rules = {"job": Rule(10, **rule), "next": Rule()}
    return Evidence(rules, bodies, rows, edits, harms, BEATS, grace=2)


def kinds(*records, **options):
    return sorted(violation.kind for violation in check(storm(*records, **options)))


def test_a_calm_run_has_no_violation():
    assert kinds(ran(120), body(120)) == []


def test_instants_are_expected_only_while_the_job_is_not_paused():
    assert expected_instants(storm()) == [("job", 110), ("job", 120), ("job", 130)]
    pause = Edit("pause", "job", 115, 116), Edit("resume", "job", 125, 126)
    assert kinds(*pause) == []
    assert kinds(*pause, ran(120), body(120)) == ["untrue"]


def test_an_instant_with_no_line_and_no_row_is_lost():
    assert kinds() == ["lost"]


def test_an_accepted_run_with_no_row_is_lost():
    assert kinds(ran(120), body(120), Edit("run", "job", 125, 126, "vanished")) == ["lost"]


def test_a_link_must_follow_its_parent_and_nothing_else():
    assert kinds(ran(120), body(120), on_success="next") == ["lost"] * 3
    child = ran(121, job="next", trigger="link", parent="run120"), body(121, job="next", trigger="link")
    failure = ran(120, "failed"), body(120, outcome="raised")
    assert kinds(*failure, *child, on_failure="next") == []
    assert kinds(ran(120), body(120), *child, on_failure="next") == ["untrue"]


def test_an_attempt_that_starts_twice_is_doubled():
    assert kinds(ran(120), body(120), body(120, began=125, last_seen=126)) == ["doubled"]


def test_a_backfill_of_an_instant_that_ran_is_doubled():
    again = {"trigger": "backfill", "instant": 120}
    backfill = replace(ran(125), **again), replace(body(125), **again)
    assert kinds(ran(120), body(120), *backfill) == ["doubled"]


@pytest.mark.parametrize("overlap", ["skip", "queue", "replace", "allow"])
def test_bodies_overlap_only_where_that_is_allowed(overlap):
    found = kinds(ran(120, seconds=11), body(120, last_seen=131), overlap=overlap)
    assert found == ([] if overlap == "allow" else ["overlaps"])


def test_a_run_that_never_ends_is_unfinished_and_explains_nothing():
    assert kinds(row(120, "running", finished=None), body(120, outcome=None)) == ["unfinished"]
    assert kinds(row(120, "queued", finished=None)) == ["lost", "unfinished"]


@pytest.mark.parametrize(
    "records",
    [
        pytest.param([ran(120), body(120, outcome=None)], id="succeeded with no end line"),
        pytest.param([ran(120, "failed"), body(120)], id="failed though it returned"),
        pytest.param([ran(120), body(120, worker="other")], id="another worker"),
        pytest.param([ran(120), body(120), body(120, attempt=2, began=125)], id="an untold attempt"),
        pytest.param([body(120)], id="no row"),
        pytest.param([row(120, "sent"), body(120)], id="sent on a tracked queue"),
        pytest.param([ran(120), body(120), ran(125), body(125)], id="off the schedule"),
        pytest.param([ran(120), body(120, version=1)], id="arguments that were never saved"),
    ],
)
def test_a_row_that_the_ledger_contradicts_is_untrue(records):
    assert kinds(*records) == ["untrue"]


def test_a_run_after_a_save_has_the_new_arguments():
    assert kinds(ran(120), body(120), Edit("save", "job", 125, 126, 1)) == ["untrue"]


def test_a_failure_with_attempts_left_is_untrue():
    assert kinds(ran(120, "failed"), body(120, outcome="raised"), attempts=2) == ["untrue"]


@pytest.mark.parametrize(
    ("harms", "is_true"),
    [
        ([Harm("kill", "w", 120.5, 121)], True),
        ([Harm("kill", "other", 120.5, 121)], False),
        ([Harm("kill", "w", 127, 128)], False),
        ([Harm("freeze", "w", 120.5, 124)], False),
        ([Harm("stop", "w", 120.5, 122)], False),
        ([Harm("stop", "database", 120, 124)], False),
        ([Harm("stop", "w", 120.5, 122), Harm("stop", "database", 120, 124)], True),
    ],
)
def test_lost_is_true_only_if_its_worker_died(harms, is_true):
    found = kinds(ran(120, "lost", seconds=5), body(120, outcome=None), *harms)
    assert found == ([] if is_true else ["untrue"])


def test_skipped_is_true_only_behind_an_unfinished_run():
    skipped = row(120, "skipped", reason="Run run110 was still running.")
    slow = [ran(110, seconds=15), body(110, last_seen=125)]
    assert kinds(skipped, first=slow) == []
    assert kinds(skipped) == ["lost", "untrue"]
    assert kinds(skipped, Harm("stop", "database", 110.5, 119)) == []
    assert kinds(replace(skipped, reason="Run x was still running."), first=slow) == ["lost", "untrue"]
    assert kinds(skipped, first=slow, overlap="queue") == ["lost", "untrue"]


def test_a_broker_outage_delays_only_the_outcomes_of_a_green_worker():
    skipped = row(120, "skipped", reason="Run run110 was still running.")
    evidence = storm(skipped, Harm("stop", "broker", 110.5, 119))
    assert check(evidence) != []
    assert check(replace(evidence, green_workers=("w",))) == []


@pytest.mark.parametrize(
    ("harms", "catch_up", "is_true"),
    [
        ([Harm("stop", "database", 119, 125)], "none", True),
        ([Harm("kill", "broker", 119, 125)], "none", True),
        ([Harm("kill", "a", 119, 125), Harm("freeze", "b", 118, 125)], "none", True),
        ([Harm("kill", "a", 119, 125)], "none", False),
        ([Harm("kill", "w", 119, 125)], "none", False),
        ([Harm("flush", "broker", 119, 125)], "none", False),
        ([Harm("stop", "database", 105, 112)], "none", False),
        ([Harm("stop", "database", 119, 125)], "latest", False),
        ([Harm("stop", "database", 119, 125)], "all", False),
    ],
)
def test_missed_is_true_only_after_downtime_and_by_the_jobs_policy(harms, catch_up, is_true):
    missed = row(120, "missed", created=125, finished=125, missed_until=120)
    assert kinds(missed, *harms, catch_up=catch_up) == ([] if is_true else ["lost", "untrue"])


def test_one_missed_row_explains_its_whole_range_unless_part_of_it_ran():
    missed = [
        row(110, "missed", created=125, finished=125, missed_until=120),
        Harm("kill", "broker", 109, 125),
    ]
    assert kinds(first=missed, catch_up="none") == []
    assert kinds(ran(120), body(120), first=missed, catch_up="none") == ["lost", "untrue"]


def test_cancelled_is_true_only_if_an_instant_replaced_it():
    waited = row(120, "cancelled", finished=130)
    assert kinds(waited, overlap="replace") == []
    assert kinds(waited, overlap="skip") == ["lost", "untrue"]
    assert kinds(row(120, "cancelled", finished=122), overlap="replace") == ["lost", "untrue"]
