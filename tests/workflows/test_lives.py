"""A workflow as one run: overlap, deadlines, cancelling, dead workers and pruning, on each database."""

import json
from datetime import timedelta

import pytest
from sqlalchemy import func, select

from celery_tempus.engine.runs import cancelling, outbox, pruning, recovery
from celery_tempus.engine.workflows import upkeep
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run_header import RunHeader
from celery_tempus.scheduler.clock_monitor import ClockMonitor
from tests.workflows.conftest import states, use_tiny_batches

CHAIN = {"chain": [{"task": "first"}, {"task": "second"}]}


def save(driver, canvas=CHAIN, **fields):
    driver.jobs.save({"name": "job", "workflow": canvas, **fields})


def test_it_runs_from_its_first_step_and_holds_its_jobs_lock_meanwhile(driver):
    save(driver, schedule={"every": 60})
    driver.move_to(60)
    driver.plan()
    [message] = driver.dispatch()
    [workflow] = driver.history("job")
    assert (workflow.state, workflow.waiting_for) == ("pending", "steps")
    assert [step.waiting_for for step in driver.runs.list(workflow=workflow.id)] == ["steps", None]

    driver.move_to(120)
    driver.plan()
    driver.finish(driver.claim(message))
    assert [run.state for run in driver.history("job")] == ["running", "skipped"]
    driver.move_to(1000)
    assert driver.rescue() == []
    driver.work("done")
    assert driver.runs.get(workflow.id).result == "done"
    assert driver.jobs.get("job").last_success_at == driver.clock.now()


@pytest.mark.parametrize(("width", "expected"), [(2, []), (600, ["workflow"])])
def test_beat_is_told_once_of_the_work_that_a_transaction_leaves(driver, width, expected):
    notices = []
    save(driver, {"group": [{"task": "part"}] * width})
    driver.jobs.run("job")
    driver.store.listeners.append(lambda after_commit: notices.extend(after_commit.notices))
    assert driver.dispatch()
    driver.advance_workflows()
    assert notices == expected


def test_a_queued_instant_starts_when_the_whole_has_ended(driver):
    save(driver, overlap="queue")
    ids = [driver.jobs.run("job").id for _ in range(3)]
    driver.dispatch(tracked=True)
    driver.runs.cancel(ids[2])  # which wakes the next in line, and must not begin the first again
    assert driver.dispatch() == []
    driver.runs.cancel(ids[0])
    assert [(run.workflow_id, run.task) for run in driver.work()] == [(ids[1], "first"), (ids[1], "second")]


def test_a_new_instant_replaces_a_running_workflow(driver):
    save(driver, schedule={"every": 60}, overlap="replace")
    driver.move_to(60)
    driver.plan()
    claim = driver.start()
    driver.move_to(120)
    driver.plan()
    assert driver.dispatch() == []
    driver.finish(claim, Outcome("cancelled"))
    driver.work()
    assert [run.state for run in driver.history("job")] == ["cancelled", "succeeded"]


@pytest.mark.parametrize("noticed_by", ["beat", "the worker"])
def test_it_is_missed_if_no_step_starts_before_it_expires(driver, noticed_by):
    save(driver, expires=30)
    workflow = driver.jobs.run("job").id
    [message] = driver.dispatch()
    driver.move_to(31)
    if noticed_by == "beat":
        driver.store.write(recovery.expire)
    assert driver.claim(message) is None
    assert driver.runs.get(workflow).state == "missed"
    assert set(states(driver, workflow).values()) == {"cancelled"}


def test_its_timeout_counts_from_its_first_step_and_stops_the_steps(driver):
    driver.save("page")
    save(driver, timeout=30, then=[{"job": "page", "on": "timeout"}])
    workflow = driver.jobs.run("job").id
    [message] = driver.dispatch()
    driver.move_to(100)
    claim = driver.claim(message)
    driver.move_to(129)
    driver.advance_workflows()
    assert not driver.runs.get(message.run_id).cancel_requested
    driver.move_to(130)
    driver.advance_workflows()
    assert driver.runs.get(message.run_id).cancel_requested
    driver.finish(claim)

    assert [(run.id, run.state) for run in driver.dlq.list()] == [(workflow, "timeout")]
    assert [run.job for run in driver.work()] == ["page"]
    driver.dlq.replay([workflow])
    assert [run.task for run in driver.work()] == ["second"]


def test_only_the_whole_counts_towards_max_failures(driver):
    save(driver, {"group": [{"task": "a"}, {"task": "b"}]}, max_failures=2)
    for failures in (1, 2):
        driver.jobs.run("job")
        driver.work(ValueError())
        job = driver.jobs.get("job")
        assert (job.failures_in_row, bool(job.pause_reason)) == (failures, failures == 2)


def test_a_step_whose_worker_died_is_retried_or_fails_the_workflow(driver):
    save(driver, retry={"attempts": 2, "delay": 0})
    workflow = driver.jobs.run("job").id
    for seconds in (1000, 2000):
        claim = driver.start()
        driver.move_to(seconds)
        assert driver.rescue() == [claim.header.run_id]
    driver.finish(claim, "too late")
    assert states(driver, workflow) == {"first": "lost", "second": "skipped"}
    assert driver.runs.get(workflow).error.startswith("Step first was lost: WorkerLostError")


def test_a_message_cannot_start_a_step_before_its_turn(driver):
    workflow = driver.submit(CHAIN).id
    driver.dispatch()
    second = driver.runs.list(workflow=workflow)[0]
    assert driver.claim(RunHeader(driver.store.id, second.id, 1, "celery", True)) is None


def test_a_step_that_went_out_plain_is_not_taken_for_a_success(driver):
    workflow = driver.submit(CHAIN).id
    [message] = driver.dispatch(tracked=False)
    assert states(driver, workflow) == {"first": "sent", "second": "skipped"}
    assert driver.claim(message) is None
    assert driver.runs.get(workflow).state == "failed"


def test_a_step_whose_workflow_was_deleted_does_not_run(driver):
    workflow = driver.submit(CHAIN).id
    [message] = driver.dispatch()
    driver.sql(driver.store.tables.runs.delete().where(driver.store.tables.runs.c.id == workflow))
    assert driver.claim(message) is None
    assert "is gone" in driver.runs.get(message.run_id).error


def test_a_damaged_canvas_fails_its_run_and_no_other(driver):
    damaged, sound = driver.submit(CHAIN).id, driver.submit(CHAIN).id
    table = driver.store.tables.runs
    driver.sql(
        table.update().where(table.c.id == damaged).values(call_json='{"task":"x","workflow":{"chain":3}}')
    )
    driver.work()
    assert "stored canvas cannot be used" in driver.runs.get(damaged).error
    assert driver.runs.get(sound).state == "succeeded"


def test_it_says_which_queue_has_no_worker(driver):
    handle = driver.submit(CHAIN)
    workflow = handle.id
    [message] = driver.dispatch()
    driver.store.autocommit(upkeep.note_unserved)
    assert driver.runs.get(workflow).reason == "A step waits for a worker with Tempus on the queue 'celery'."
    driver.finish(driver.claim(message))
    driver.dispatch()
    driver.store.autocommit(upkeep.note_unserved)
    with pytest.raises(TimeoutError, match="waits for a worker with Tempus"):
        handle.wait(0)


def rows_of_workflows(driver):
    tables = driver.store.tables
    counted = (tables.runs, tables.attempts, tables.canvases, tables.steps, tables.joins)
    return [
        driver.store.read(lambda tx, t=t: tx.scalar(select(func.count()).select_from(t))) for t in counted
    ]


def prune(driver):
    after = 0
    while after is not None:
        after = driver.store.write(pruning.prune_runs, timedelta(seconds=100), after).reached


def test_it_is_pruned_as_a_whole_and_not_while_a_resume_needs_it(driver, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 12)
    workflow = driver.submit({"chain": [{"group": [{"task": "first"}] * 15}, {"task": "second"}]}).id
    for message in driver.dispatch():
        driver.finish(driver.claim(message))
    driver.work(ValueError())
    driver.move_to(1000)
    before = rows_of_workflows(driver)
    prune(driver)
    assert rows_of_workflows(driver) == before

    [resume] = driver.dlq.replay([workflow])
    prune(driver)
    assert [run.task for run in driver.work()] == ["second"]
    prune(driver)
    assert (driver.runs.get(workflow), driver.runs.list(workflow=workflow)) == (None, [])
    assert len(driver.runs.list(workflow=resume.id)) == 16
    driver.move_to(2000)
    prune(driver)
    assert rows_of_workflows(driver) == [0] * 5


def test_a_result_that_the_database_cannot_take_at_once_does_not_hold_the_workflow_up(driver, database_url):
    workflow = driver.submit({"group": [{"task": "quotes"}]}).id
    quotes = '"' * 5 * 2**20  # 10 MiB as JSON, and twice that in MariaDB's SQL
    driver.finish(driver.start(), Outcome("succeeded", json.dumps(quotes)))
    run = driver.runs.get(workflow)
    assert run.state == "succeeded"
    assert run.result_is_cut if database_url.startswith(("mysql", "mariadb")) else run.result == [quotes]


def test_a_resume_passes_the_result_to_a_step_that_was_cancelled_before_its_turn(driver):
    workflow = driver.submit({"group": [CHAIN, {"task": "other"}]}).id
    first, other = map(driver.claim, driver.dispatch())
    [second] = driver.runs.list(workflow=workflow, task="second")
    driver.runs.cancel(second.id)
    driver.finish(first, "passed")
    driver.finish(other, ValueError())

    driver.dlq.replay([workflow])
    assert {run.task: run.args for run in driver.work()} == {"second": ["passed"], "other": []}


@pytest.mark.parametrize(
    ("late", "resumed"),
    [("passed", [("second", ["passed"])]), (ValueError(), [("first", []), ("second", [None])])],
)
def test_a_resume_takes_over_the_success_of_a_worker_that_was_taken_for_dead(driver, late, resumed):
    workflow = driver.submit(CHAIN).id
    claim = driver.start()
    driver.move_to(1000)
    driver.rescue()
    driver.finish(claim, late)

    driver.dlq.replay([workflow])
    assert [(run.task, run.args) for run in driver.work()] == resumed


def test_it_goes_on_after_the_clock_is_set_back(driver, monkeypatch):
    use_tiny_batches(monkeypatch)
    monitor = ClockMonitor(driver.store)
    driver.move_to(10**6)
    save(driver, {"chain": [{"task": "first"}]}, timeout=30)
    timed = driver.jobs.run("job").id
    claim = driver.start()
    large = driver.submit({"group": [{"task": "member"}] * 20}).id
    assert driver.take().runs == []  # beat has yet to make its steps

    driver.move_to(0)
    monitor.check()
    assert len(driver.work()) == 20
    assert driver.runs.get(large).state == "succeeded"
    driver.move_to(30)
    driver.advance_workflows()
    driver.finish(claim, Outcome("cancelled"))
    assert driver.runs.get(timed).state == "timeout"


def test_a_late_step_that_meets_a_full_queue_is_tried_again_as_soon_as_any_new_run(driver):
    driver.submit(CHAIN)
    claim = driver.start()
    driver.move_to(1000)
    driver.finish(claim)
    batch = driver.take()
    driver.store.write(outbox.record_batch, batch, outbox.PublishResult(postponed=batch.runs))
    assert driver.dispatch() == []
    driver.move_to(1001)
    assert [run.task for run in driver.work()] == ["second"]


def test_the_steps_of_a_deleted_job_are_retried_only_in_a_resume(driver):
    save(driver, retry={"attempts": 3, "delay": 0})
    workflow = driver.jobs.run("job").id
    claim = driver.start()
    driver.jobs.delete("job")
    driver.finish(claim, ValueError())
    assert states(driver, workflow) == {"first": "failed", "second": "skipped"}

    driver.dlq.replay([workflow])
    assert [run.task for run in driver.work(ValueError())] == ["first"] * 3


def test_revoking_a_running_workflow_stops_its_steps(driver):
    workflow = driver.submit(CHAIN).id
    driver.finish(driver.start())
    driver.store.write(cancelling.cancel_unstarted, [workflow], "It was revoked.")
    assert (driver.work(), driver.runs.get(workflow).state) == ([], "cancelled")
