"""Tags, filters and paging, and a run of a job with other arguments."""

import pytest

from celery_tempus.errors import InvalidInput, NotFound
from celery_tempus.queries import run_search


def names(driver, **wanted):
    return [job.name for job in driver.jobs.list(**wanted)]


def test_jobs_are_found_by_tag_and_prefix_a_page_at_a_time(driver):
    for name in ("report-1", "report-2", "Report-3", "report_4", "sweep"):
        driver.save(name, tags=["all", "customer:7"] if name != "report-2" else "all")
    assert names(driver, tag="customer:7", prefix="report") == ["report-1", "report_4"]
    assert names(driver, prefix="report_") == ["report_4"]
    page = driver.jobs.list(tag="all", limit=2)
    assert [job.tags for job in page] == [["all", "customer:7"]] * 2
    assert names(driver, tag="all", after=page[-1], limit=2) == ["report-2", "report_4"]
    assert names(driver, after="report_4") == ["sweep"]
    for odd in ("customer", "ALL", "all ", "sweep ", "\x00", "\ud800", "\ud7ff", "\U0010ffff"):
        assert names(driver, tag=odd) == names(driver, prefix=odd) == []
    assert names(driver, limit=0) == []


def test_tags_follow_saving_declaring_and_deleting(driver):
    driver.save("a", tags=["x", "y", "x"])
    driver.save("a", tags=["y", "z"])
    driver.jobs.sync([{"name": "b", "task": "work", "tags": ["y"]}])
    assert [names(driver, tag=tag) for tag in "xyz"] == [[], ["a", "b"], ["a"]]
    driver.jobs.sync([{"name": "b", "task": "work"}])
    driver.jobs.delete("a")
    assert driver.sql(driver.store.tables.job_tags.delete()) == 0
    with pytest.raises(InvalidInput, match="tags"):
        driver.save("a", tags=["two\nlines"])


def test_runs_are_paged_by_the_last_run_however_far_apart_they_lie(driver, monkeypatch):
    monkeypatch.setattr(run_search, "WINDOW", 4)
    tasks = ["rare" if number % 9 == 0 else "common" for number in range(30)]
    handles = driver.tempus.submit_many(map(driver.app.signature, tasks))
    rare = [handle.id for handle in handles[::9]][::-1]
    page = driver.runs.list(task="rare", limit=2)
    assert [run.id for run in page + driver.runs.list(task="rare", after=page[-1].id)] == rare
    runs = driver.store.tables.runs
    driver.sql(runs.delete().where(runs.c.id == page[-1].id))
    assert [run.id for run in driver.runs.list(task="rare", state="pending", after=page[-1])] == rare[2:]
    with pytest.raises(NotFound, match="after"):
        driver.runs.list(after=page[-1].id)
    driver.work(ValueError())
    letters = driver.dlq.list()
    assert driver.dlq.list(after=letters[1], limit=3) == letters[2:5] != []


def test_a_keys_runs_are_found_in_one_page_however_long_the_history(driver, monkeypatch):
    monkeypatch.setattr(run_search, "WINDOW", 4)
    items = [{"signature": driver.app.signature("work"), "key": number % 9} for number in range(20)]
    ids = [handle.id for handle in driver.tempus.submit_many(items)[::9]][::-1]
    rows, following = driver.store.read(run_search.page, run_search.Filter(key="0"), None, 5)
    assert ([row.id for row in rows], following) == (ids, None)
    assert [run.id for run in driver.runs.list(key=0, state="cancelled", after=ids[1])] == ids[2:]


def test_a_job_is_run_with_other_arguments_once(driver):
    @driver.app.task(name="work", shared=False)
    def work(customer, format="pdf", copies=1): ...

    driver.save(args=[7], kwargs={"format": "pdf", "copies": 2})
    driver.jobs.run("job", kwargs={"format": "csv"})
    driver.jobs.run("job", args=[8])
    driver.jobs.run("job")
    for wrong in (
        {"kwargs": {"colour": 1}},
        {"args": []},
        {"args": "7"},
        {"kwargs": [1]},
        {"args": [{1}, 2, 3]},
    ):
        with pytest.raises(InvalidInput, match="'job'"):
            driver.jobs.run("job", **wrong)
    assert [(run.job, run.args, run.kwargs) for run in driver.work()] == [
        ("job", [7], {"format": "csv", "copies": 2}),
        ("job", [8], {"format": "pdf", "copies": 2}),
        ("job", [7], {"format": "pdf", "copies": 2}),
    ]
