import pytest

from celery_tempus.errors import InvalidInput
from tests.support.driver import at, offsets


def job(name="job", **fields):
    return {"name": name, "task": "work", "schedule": {"every": 60}, **fields}


def actions(report):
    return {change.name: change.action for change in report.changes}


def test_declared_fields_win_dropped_ones_reset_and_the_operator_keeps_the_rest(driver):
    assert actions(driver.jobs.sync([job(queue="a", priority=1)])) == {"job": "created"}
    assert actions(driver.jobs.sync([job(queue="a", priority=1)])) == {"job": "unchanged"}
    driver.move_to(30)
    driver.jobs.save(driver.jobs.get("job").model_copy(update={"queue": "b", "timeout": 5}))
    [change] = driver.jobs.sync([job(queue="a")]).changes
    assert (change.action, change.fields) == ("updated", {"queue": ("b", "a"), "priority": (1, None)})
    stored = driver.jobs.get("job")
    assert stored.to_data() == job(queue="a", timeout=5)
    assert stored.next_run_at == at(60)


def test_an_operators_pause_survives_sync_and_retirement(driver):
    driver.jobs.sync([job()])
    driver.jobs.pause("job", "Mine")
    for declared in ([job(paused=False)], [job("other")], [job(args=[1])]):
        driver.jobs.sync(declared, prune=True)
        assert driver.jobs.get("job").pause_reason == "Mine"


def test_a_dropped_job_is_retired_with_its_history_and_resumes_when_declared_again(driver):
    other = job("other", schedule=None)
    driver.jobs.sync([job(), other])
    driver.tick(60)
    assert actions(driver.jobs.sync([other])) == {"other": "unchanged"}
    assert driver.jobs.sync([other], prune=True).names("retired") == ["job"]
    assert "no longer declares" in driver.jobs.get("job").pause_reason
    assert driver.tick(200) == []
    assert driver.jobs.sync([job(), other]).names("resumed") == ["job"]
    driver.tick(240)
    assert offsets(driver.history()) == [60, 240]


def test_editing_a_retired_job_does_not_keep_it_from_resuming(driver):
    driver.jobs.sync([job()])
    driver.jobs.sync([job("other")], prune=True)
    driver.jobs.save(driver.jobs.get("job").model_copy(update={"timeout": 5}))
    assert driver.jobs.get("job").paused
    driver.jobs.sync([job()])
    assert driver.jobs.get("job").next_run_at == at(60)


def test_a_retired_job_that_an_operator_resumes_is_not_retired_again(driver):
    driver.jobs.sync([job()])
    driver.jobs.sync([job("other")], prune=True)
    driver.jobs.resume("job")
    assert driver.jobs.sync([job("other")], prune=True).names("retired") == []
    assert driver.jobs.get("job").next_run_at == at(60)


def test_a_source_leaves_other_jobs_alone(driver):
    driver.save("by hand")
    driver.jobs.sync([job("theirs")], source="a.yaml")
    report = driver.jobs.sync([job("theirs", args=[1]), job("ours")], prune=True, source="b.yaml")
    assert actions(report) == {"theirs": "refused", "ours": "created"}
    assert "a.yaml" in report.refused[0].error
    assert [(each.paused, each.args) for each in driver.jobs] == [(False, [])] * 3


def test_a_refused_job_stops_no_other_and_is_not_pruned(driver):
    driver.jobs.sync([job("typo")])
    report = driver.jobs.sync([job("typo", queu="a"), job("twice"), job("twice"), job("good")], prune=True)
    assert actions(report) == {"typo": "refused", "twice": "refused", "good": "created"}
    with pytest.raises(InvalidInput, match="declares no job"):
        driver.jobs.sync([], prune=True)
    assert [(each.name, each.paused) for each in driver.jobs] == [("good", False), ("typo", False)]


def test_a_dry_run_reports_the_same_and_writes_nothing(driver):
    driver.jobs.sync([job("changed"), job("dropped")])
    before = driver.jobs.list()
    declared = [job("changed", queue="a"), job("new")]
    report = driver.jobs.sync(declared, prune=True, dry_run=True)
    assert actions(report) == {"changed": "updated", "new": "created", "dropped": "retired"}
    assert driver.jobs.list() == before
    assert driver.jobs.sync(declared, prune=True) == report
