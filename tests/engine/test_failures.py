"""Retries, dead letters, rescue and late outcomes."""

import pytest

from celery_tempus import Link, Retry, RunFailed, signals
from celery_tempus.engine.runs import claims
from celery_tempus.errors import InvalidInput
from celery_tempus.model.outcome import failure
from tests.support.driver import race

WEEK = 7 * 86400


def dead_letter(driver):
    driver.jobs.run("job")
    (run,) = driver.work(ValueError("broken"))
    return run


def test_a_weeks_wait_is_a_row_and_the_dead_letter_keeps_every_traceback(driver):
    driver.save(args=[1], retry=Retry(delays=[WEEK]))
    handle = driver.jobs.run("job")
    driver.work(ValueError("first"))
    assert driver.tick(WEEK - 1) == driver.dlq.list() == []
    driver.tick(WEEK, KeyError("second"))
    (run,) = driver.dlq.list()
    assert (run.args, run.attempt) == ([1], 2)
    assert [item.traceback for item in run.attempts] == ["ValueError: first\n", "KeyError: 'second'\n"]
    with pytest.raises(RunFailed, match="second"):
        handle.wait(0)


def test_a_dead_letter_is_handled_once_whoever_asks(make_driver):
    drivers = [make_driver() for _ in range(4)]
    driver = drivers[0]
    driver.save(args=[1])
    dead = dead_letter(driver)
    answers = race([lambda one=one: one.dlq.replay([dead.id], args=[2]) for one in drivers])
    assert sorted(map(len, answers)) == [0, 0, 0, 1]
    (run,) = driver.work()
    assert (run.trigger, run.parent_id, run.attempt, run.args) == ("replay", dead.id, 1, [2])
    assert f"Replayed as run {run.id}" in driver.dlq.replay([dead.id]).refused[dead.id]

    other = dead_letter(driver)
    assert driver.dlq.discard(job="job") == [other.id]
    before = driver.history()
    ids = [other.id, run.id, "unknown", "nul\0", "\ud800"]
    for handle in (driver.dlq.replay, driver.dlq.discard):
        answer = handle(ids)
        assert (answer, list(answer.refused)) == ([], ids)
    assert not any(map(driver.runs.cancel, ids))
    assert (driver.history(), driver.dlq.list()) == (before, [])


def test_a_malformed_replay_is_refused_and_changes_nothing(driver):
    driver.save()
    dead = dead_letter(driver)
    for bad in (
        {"args": 5},
        {"args": "ab"},
        {"args": [object()]},
        {"kwargs": "ab"},
        {"kwargs": {1: 2}},
        {"ids": 5},
        {"ids": None},
        {"job": 5},
    ):
        with pytest.raises(InvalidInput):
            driver.dlq.replay(**bad)
    assert driver.dlq.list() == [dead]


def test_max_failures_counts_runs_in_a_row_and_pauses_with_the_reason(driver):
    driver.save(every=10, max_failures=2)
    for second, result in ((10, ValueError()), (20, None), (30, ValueError())):
        driver.tick(second, result)
    assert not driver.jobs.get("job").paused
    (last,) = driver.tick(40, ValueError())
    assert last.id in driver.jobs.get("job").pause_reason
    assert driver.tick(50) == []


def test_a_late_outcome_is_only_recorded_once_a_link_has_followed(driver):
    driver.save(then=[Link("alarm", on="failure"), Link("next")])
    handle = driver.jobs.run("job")
    claimant = driver.start()
    driver.move_to(19)
    assert driver.rescue() == []
    driver.move_to(21)
    assert driver.rescue() == [handle.id]
    driver.finish(claimant)
    run, link = driver.history()
    assert (run.state, link.job) == ("lost", "alarm")
    assert "reported succeeded" in run.attempts[0].reason


def test_a_late_outcome_replaces_lost_though_the_body_submitted_a_run(driver):
    driver.save()
    handle = driver.jobs.run("job")
    claimant = driver.start()
    driver.submit(driver.app.signature("child", parent_id=handle.id))
    driver.move_to(21)
    driver.rescue()
    driver.finish(claimant, 7)
    assert (handle.wait(0), driver.dlq.list()) == (7, [])


def test_a_late_outcome_never_rewinds_past_an_attempt_that_has_ended(driver):
    driver.save(retry=Retry(delays=[0, 60]))
    handle = driver.jobs.run("job")
    claimant = driver.start()
    driver.move_to(21)
    driver.rescue()
    (ticket,) = driver.dispatch()
    driver.store.write(claims.refuse, claimant._replace(header=ticket, token="other"), failure(KeyError()))
    driver.finish(claimant, ValueError())
    assert driver.runs.get(handle.id).attempt == 3


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


def test_awkward_results_and_errors_are_still_recorded(driver):
    driver.save()
    untraceable = SyntaxError("bad", ("file", 1, "no offset", 5))
    for error in (Unprintable(), untraceable, ValueError("a\0b\ud800"), ValueError("x" * 10**6)):
        driver.jobs.run("job")
        (run,) = driver.work(error)
        assert run.state == "failed"
        assert run.error.startswith(type(error).__name__)
        assert type(error).__name__ in run.traceback
    loop = []
    loop.append(loop)
    for result, is_cut in ((object(), True), (loop, True), ([Unprintable()], True), ("a\0\ud800", False)):
        driver.jobs.run("job")
        (run,) = driver.work(result)
        assert (run.state, run.result_is_cut) == ("succeeded", is_cut)


def test_signals_tell_each_change_and_a_receiver_that_raises_harms_nothing(driver, cleanup):
    heard = []

    def receiver(signal, **_):
        heard.append(signal.name.removeprefix("tempus."))
        raise RuntimeError

    for name in ("started", "succeeded", "retrying", "dead", "skipped", "missed"):
        getattr(signals, f"run_{name}").connect(receiver)
        cleanup.callback(getattr(signals, f"run_{name}").disconnect, receiver)
    signals.job_changed.connect(receiver)
    cleanup.callback(signals.job_changed.disconnect, receiver)
    driver.save(every=10, retry=Retry(delays=[15]))
    for second, result in ((10, ValueError()), (20, None), (25, ValueError()), (60, None)):
        driver.tick(second, result)
    events = ["started", "retrying", "skipped", "started", "dead", "missed", "started", "succeeded"]
    assert heard[:9] == ["job_changed", *(f"run_{name}" for name in events)]
    assert driver.history()[-1].state == "succeeded"
