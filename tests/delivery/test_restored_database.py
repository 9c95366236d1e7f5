"""A message whose row is missing makes the row again."""

from datetime import timedelta
from uuid import uuid4

import pytest
from celery import Celery

from celery_tempus import Limit, Retry, Tempus, TempusTask, current_run
from celery_tempus.engine.runs import claims, pruning
from celery_tempus.engine.runs.missing_rows import LostRow
from celery_tempus.model.message import TaskMessage
from celery_tempus.model.run_header import Origin, RunHeader
from celery_tempus.testing import Sandbox
from tests.support.driver import at

KEEP = timedelta(days=30)


def test_calls_that_the_dump_lacks_run_with_their_retries_and_their_chain():
    app = Celery("shop", set_as_current=False)
    tempus, seen = Tempus(app), []

    @app.task(base=TempusTask, retry_policy=Retry(2), shared=False)
    def flaky(number):
        if current_run().attempt == 1:
            raise ConnectionError
        return number

    @app.task(shared=False)
    def after(number):
        seen.append(number)

    with Sandbox(app) as sandbox:
        ids = [flaky.delay(1).id, (flaky.s(2) | after.s()).delay().parent.id]
        tempus.store.write(lambda tx: tx.execute(tx.tables.runs.delete()))
        sandbox.advance("1m")
        runs = [tempus.runs.get(run_id) for run_id in ids]

    assert [(run.state, run.trigger, run.attempt, run.result) for run in runs] == [
        ("succeeded", "call", 2, 1),
        ("succeeded", "call", 2, 2),
    ]
    assert seen == [2]


def test_calls_that_the_dump_lacks_keep_the_limits_that_they_name():
    app = Celery("shop", set_as_current=False)
    tempus, starts = Tempus(app), []

    @app.task(base=TempusTask, shared=False)
    def sync():
        starts.append(sandbox.now)

    with Sandbox(app) as sandbox:
        for _ in range(2):
            sync.apply_async(limits=[Limit("api", rate="2/m")])
        tables = tempus.store.tables
        tempus.store.write(
            lambda tx: [tx.execute(each.delete()) for each in (tables.runs, tables.limit_slots)]
        )
        tempus.limits.set("api", rate="1/m")
        sandbox.advance("5m")

    assert starts[1] - starts[0] == timedelta(minutes=1)


def deliver(driver, run_id, instant=None, published_at=0, job="job"):
    origin = Origin(at(published_at), at(60), instant, None, "schedule", job, job and "job:job", None, None)
    ticket = RunHeader(driver.store.id, run_id, 1, "celery", is_sealed=True)
    claimant = claims.ClaimRequest(ticket, uuid4().hex, "worker", "worker")
    row = driver.store.write(
        claims.claim, claimant, LostRow(origin, TaskMessage("work", [7], {}, {}, "json"), KEEP)
    )
    return row and claimant


def test_it_has_its_jobs_policies_and_its_instant_is_not_planned_again(driver):
    driver.save(every=60, retry={"attempts": 2})
    driver.move_to(61)
    claimant = deliver(driver, "lost", instant=at(60))
    assert deliver(driver, "lost", instant=at(60)) is None
    driver.plan()
    driver.finish(claimant, ValueError())
    [run] = driver.history("job")
    assert (run.id, run.args, run.planned_at, run.state, run.attempt) == ("lost", [7], at(60), "pending", 2)


def test_it_does_not_run_if_its_instant_has_had_another_run(driver):
    driver.save(every=60)
    [again] = driver.tick(60)
    assert deliver(driver, "lost", instant=at(60)) is None
    assert [run.id for run in driver.history()] == [again.id]


def test_it_waits_for_its_jobs_lock(driver):
    driver.save()
    driver.jobs.run("job")
    holder = driver.start()
    assert deliver(driver, "lost") is None
    assert driver.dispatch() == []
    driver.finish(holder)
    assert [run.id for run in driver.work()] == ["lost"]


def test_a_row_that_may_have_been_pruned_is_not_made_again(driver):
    driver.finish(deliver(driver, "once", job=None))
    driver.move_to(7200)
    assert driver.store.write(pruning.prune_runs, timedelta(hours=1), 0).deleted == 1  # by a stricter beat
    with pytest.raises(claims.NoRow):
        deliver(driver, "once", job=None)
    driver.move_to(KEEP.total_seconds() + 7201)
    with pytest.raises(claims.NoRow):
        deliver(driver, "old", published_at=7200, job=None)
