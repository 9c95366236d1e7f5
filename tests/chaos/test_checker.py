"""The checker on made-up storms, in which one job has the instants 110, 120 and 130."""

from dataclasses import replace

import pytest

from tests.chaos import limits
from tests.chaos.checker import check, expected_instants
from tests.chaos.records import Attempt, Body, Edit, Evidence, Harm, Message, Row, Rule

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


def message(time, is_sealed=False, **changes):
    return replace(Message("run120", 1, "q", is_sealed, "a", time), **changes)


def storm(*records, first=None, keeps_notes=True, tracked_again=(), **rule):
    """The runs of 110 and 130 succeeded; `records` tell the rest."""
    records = [*(first or [ran(110), body(110)]), ran(130), body(130), *LIFE, *records]
    rows, bodies, edits, harms = ([r for r in records if type(r) is kind] for kind in (Row, Body, Edit, Harm))
    rules = {"job": Rule(10, **rule), "next": Rule()}
    messages = [record for record in records if type(record) is Message]
    return Evidence(rules, bodies, rows, edits, harms, BEATS, 2, messages, {"q": tracked_again}, keeps_notes)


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


STRANGER = Harm("stranger", "q", 115, 125)
SENT = row(120, "sent"), message(120), STRANGER
UNCLAIMED = body(120, is_claimed=False)
AGAIN = replace(UNCLAIMED, began=125, last_seen=126)


def test_sent_is_true_only_if_it_went_out_plain_and_nobody_claimed_it():
    assert kinds(*SENT, UNCLAIMED) == []
    assert kinds(*SENT, body(120)) == ["untrue"]
    assert kinds(row(120, "sent"), message(120, is_sealed=True), STRANGER) == ["lost", "untrue"]


def test_a_body_starts_unclaimed_only_from_a_plain_message():
    assert kinds(ran(120), UNCLAIMED, message(120, is_sealed=True), STRANGER) == ["untrue"]


@pytest.mark.parametrize(
    ("harm", "is_excused"),
    [
        (Harm("flush", "broker", 121, 122), True),
        (Harm("kill", "w", 121, 122), True),
        (Harm("flush", "broker", 110, 111), False),
        (Harm("flush", "broker", 150, 151), False),
        (Harm("freeze", "w", 121, 122), False),
        (Harm("kill", "a", 121, 122), False),
        (Harm("kill", "database", 121, 122), False),
    ],
)
def test_a_plain_message_is_lost_only_to_a_fault_that_takes_messages(harm, is_excused):
    later = message(130, is_sealed=True, run="run130")
    assert kinds(*SENT, later, harm) == ([] if is_excused else ["lost"])


def test_a_message_is_plain_only_for_a_stranger_since_its_queue_was_last_tracked():
    sent = row(120, "sent"), message(120), UNCLAIMED
    assert kinds(*sent) == ["unsealed"]
    assert kinds(*sent, replace(STRANGER, target="other")) == ["unsealed"]
    assert kinds(*sent, Harm("stranger", "q", 100, 102)) == []
    assert kinds(*sent, Harm("stranger", "q", 100, 102), tracked_again=[110]) == ["unsealed"]


def test_a_message_is_plain_after_it_vanished_twice():
    sealed = message(120, is_sealed=True), message(130, is_sealed=True)
    sent = row(120, "sent", finished=155), *sealed, message(155), replace(UNCLAIMED, began=155, last_seen=156)
    flushes = Harm("flush", "broker", 121, 122), Harm("flush", "broker", 131, 132)
    assert kinds(*sent, *flushes, tracked_again=[140]) == []
    assert kinds(*sent, flushes[0]) == ["unsealed"]


@pytest.mark.parametrize(
    ("harm", "keeps_notes", "is_excused"),
    [
        (Harm("kill", "a", 120.1, 124), False, True),
        (Harm("freeze", "a", 120.1, 124), False, True),
        (Harm("kill", "a", 120.1, 124), True, False),
        (Harm("kill", "a", 110, 119), False, False),
        (Harm("stop", "a", 120.1, 124), False, False),
        (Harm("alarm", "broker", 119, 125), False, False),
    ],
)
def test_a_plain_message_is_repeated_only_by_a_dead_beat_off_redis(harm, keeps_notes, is_excused):
    found = kinds(*SENT, message(123, sender="b"), UNCLAIMED, AGAIN, harm, keeps_notes=keeps_notes)
    assert found == ([] if is_excused else ["doubled"])


def test_a_broker_may_redeliver_a_plain_message_but_only_one_copy_is_claimed():
    cut, redelivered = Harm("cut", "broker", 120.5, 121), replace(AGAIN, is_redelivered=True)
    assert kinds(*SENT, UNCLAIMED, redelivered, cut) == []
    assert kinds(*SENT, UNCLAIMED, redelivered) == ["doubled"]
    assert kinds(*SENT, UNCLAIMED, AGAIN, cut) == ["doubled"]
    claimed = body(120), replace(redelivered, is_claimed=True)
    assert kinds(ran(120), message(120), STRANGER, *claimed, cut) == ["doubled"]


def test_a_plain_run_may_be_skipped_as_late_as_its_claim():
    late = row(120, "skipped", finished=130.5, reason="Run run130 was still unfinished.")
    assert kinds(late, message(120), STRANGER) == []
    assert kinds(late, message(120, is_sealed=True)) == ["lost", "untrue"]


def test_the_link_of_a_sent_run_may_be_skipped_and_may_not_run():
    link = {"job": "next", "trigger": "link", "parent": "run120"}
    skipped = row(121, "skipped", reason="How run run120 ends is not known.", **link)
    assert kinds(*SENT, UNCLAIMED, skipped, on_failure="next") == []
    assert kinds(*SENT, UNCLAIMED, skipped) == ["untrue"]
    followed = ran(121, **link), body(121, job="next", trigger="link")
    assert kinds(*SENT, UNCLAIMED, *followed, on_failure="next") == ["untrue"]


def test_a_body_that_holds_no_lock_may_overlap():
    assert kinds(*SENT, replace(UNCLAIMED, last_seen=131)) == []


def test_a_limit_is_broken_by_bodies_side_by_side_too_many_starts_or_a_plain_message():
    def broken(*records):
        return [each.kind for each in limits.violations(storm(*records, is_limited=True))]

    quick = [body(120 + tenth / 10, last_seen=120 + tenth / 10) for tenth in range(4)]
    assert broken(*quick[:3]) == broken(*quick, Harm("freeze", "w", 117, 120)) == []
    assert broken(*quick) == broken(body(110.5)) == ["overlaps"]
    assert broken(ran(120), message(120)) == ["unsealed"]
