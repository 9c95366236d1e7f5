import pytest

from celery_tempus import Link
from celery_tempus.errors import InvalidInput
from celery_tempus.model.outcome import Outcome


def test_each_ending_fans_out_to_its_links_once(driver):
    kinds = ("success", "failure", "timeout", "always")
    for kind in kinds:
        driver.save(kind)
    driver.save(then=[Link(kind, on=kind) for kind in kinds])
    for state, expected in {
        "succeeded": ["always", "success"],
        "failed": ["always", "failure"],
        "lost": ["always", "failure"],
        "timeout": ["always", "timeout"],
        "cancelled": [],
    }.items():
        parent = driver.jobs.run("job")
        claimant = driver.start()
        driver.finish(claimant, Outcome(state))
        driver.finish(claimant, Outcome(state))
        assert sorted((run.job, run.parent_id) for run in driver.work()) == [(j, parent.id) for j in expected]


def test_a_link_waits_for_its_delay_and_passes_the_result_first(driver):
    driver.save("next", args=["own"])
    driver.save(then=[Link("next", delay=30, pass_result=True)])
    driver.jobs.run("job")
    driver.work({"rows": 3})
    assert driver.tick(29) == []
    assert [run.args for run in driver.tick(30)] == [[{"rows": 3}, "own"]]


def test_a_link_that_cannot_run_leaves_a_row_that_says_why(driver):
    driver.save("resting", paused=True)
    driver.save("next")
    driver.save(then=["gone", "resting", Link("next", pass_result=True)])
    driver.jobs.run("job")
    driver.work(object())
    gone, resting, cut = (run.reason for run in driver.history(state="skipped"))
    assert "does not exist" in gone
    assert "is paused" in resting
    assert "not JSON" in cut


def test_a_cycle_is_refused(driver):
    driver.save("a", then=["b"])
    for name, target in (("b", "a"), ("c", "c")):
        with pytest.raises(InvalidInput, match="cycle"):
            driver.save(name, then=[target])
    assert [job.name for job in driver.jobs] == ["a"]
