"""Endings that meet a deadline, a deletion or a late word from the worker."""

from datetime import timedelta

import pytest

from celery_tempus import Link, Retry
from celery_tempus.engine.runs import recovery
from celery_tempus.model.outcome import Outcome

LOST = Outcome("lost", error="WorkerLostError: gone")


def start(driver, **fields):
    driver.save(**fields)
    handle = driver.jobs.run("job")
    [ticket] = driver.dispatch()
    return handle.id, driver.claim(ticket)


def test_a_failed_run_whose_retry_expires_in_the_queue_is_a_dead_letter(driver):
    driver.save("tidy")
    run_id, claimant = start(driver, expires=60, retry=Retry(delays=[1]), then=[Link("tidy", on="always")])
    driver.finish(claimant, OSError("down"))
    driver.move_to(2)
    [ticket] = driver.dispatch()
    driver.move_to(61)
    assert driver.store.write(recovery.expire) == 1
    [letter] = driver.tempus.dlq.list()
    assert (letter.id, letter.state, letter.attempt, letter.error) == (run_id, "failed", 1, "OSError: down")
    assert [run.state for run in driver.history("tidy")] == ["pending"]
    assert driver.claim(ticket) is None


def test_a_job_that_is_deleted_while_it_runs_is_not_retried(driver):
    run_id, claimant = start(driver, retry=Retry())
    driver.jobs.delete("job")
    driver.finish(claimant, OSError())
    assert driver.runs.get(run_id).state == "failed"


def test_a_late_success_lifts_the_pause_that_its_loss_caused(driver):
    _, claimant = start(driver, every=60, max_failures=1)
    driver.finish(claimant, LOST)
    assert driver.jobs.get("job").paused
    driver.finish(claimant, "done after all")
    assert not driver.jobs.get("job").paused


def test_a_late_retry_does_not_promise_a_wait_that_a_sent_message_would_ignore(driver):
    run_id, claimant = start(driver, retry=Retry(delays=[0]))
    driver.finish(claimant, LOST)
    driver.dispatch()
    driver.finish(claimant, Outcome("failed", retry_in=timedelta(hours=1)))
    run = driver.runs.get(run_id)
    assert (run.state, run.attempts[0].state) == ("queued", "lost")


def test_the_links_of_a_task_that_replaced_itself_say_why_they_do_not_fire(driver):
    driver.save("next")
    _, claimant = start(driver, then=["next"])
    driver.finish(claimant, Outcome("sent", reason="The task replaced itself."))
    [row] = driver.history("next")
    assert row.state == "skipped"
    assert "replaced itself" in row.reason


def test_a_dead_letter_without_a_job_goes_by_its_task_and_all_false_takes_nothing(driver):
    handle = driver.tempus.submit(driver.app.signature("work"))
    driver.work(OSError())
    with pytest.raises(ValueError, match="all=True"):
        driver.tempus.dlq.discard(all=False)
    assert [run.id for run in driver.tempus.dlq.list(job="work")] == [handle.id]
    assert driver.tempus.dlq.discard(job="work") == [handle.id]
