"""Each way that a page of runs is looked for gives the same answer."""

from celery_tempus.queries import run_search


def test_a_long_history_is_searched_by_state_and_in_stretches_by_queue(driver, monkeypatch):
    monkeypatch.setattr(run_search, "_WINDOW_IN_JOB", 2)
    for name in ("shop/job", "shopping/job"):
        driver.save(name)
    for result in (KeyError(), None, None, KeyError(), None, None, None):
        for name in ("shop/job", "shopping/job"):
            driver.jobs.run(name)
        driver.work(result)

    def pages(**wanted):
        found, before = [], None
        while before or not found:
            rows, before = driver.store.read(run_search.page, run_search.Filter(**wanted), before, 50)
            found.append([row.id for row in rows])
        return found

    def ids(state=None):
        return [run.id for run in driver.runs.list(job="shop/job", state=state)]

    for state in ("failed", "succeeded"):
        assert pages(job="shop/job", states=[state]) == [ids(state)]
    assert pages(within=["shop"]) == [ids()]
    stretches = pages(job="shop/job", queue="celery")
    assert len(stretches) > 1
    assert [run_id for stretch in stretches for run_id in stretch] == ids()
