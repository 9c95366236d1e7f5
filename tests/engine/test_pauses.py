"""Who paused a job decides what may lift the pause, and whether it is reported."""

import pytest
from sqlalchemy import select

from celery_tempus.engine.jobs import jobs


def paused_itself(driver):
    tables = driver.store.tables
    query = select(tables.jobs.c.name).where(jobs.has_paused_itself(tables))
    return driver.store.read(lambda tx: tx.column(query)) == ["job"]


def write_as_first_release(driver, reason):
    driver.sql(driver.store.tables.jobs.update().values(held_reason=reason))


@pytest.fixture
def late(driver):
    """A claim whose worker was taken for dead, which paused its job."""
    driver.save(every=600, max_failures=1)
    driver.jobs.run("job")
    claimant = driver.start()
    driver.move_to(100)
    driver.rescue()
    assert paused_itself(driver)
    return claimant


def test_a_late_success_lifts_the_pause_that_its_loss_caused(driver, late):
    driver.finish(late)
    assert not driver.jobs.get("job").paused
    assert not paused_itself(driver)


@pytest.mark.parametrize("quote", ["{}", "Looking into it: {}"])
def test_only_resume_lifts_an_operators_pause_that_quotes_the_old_reason(driver, late, quote):
    reason = quote.format(driver.jobs.get("job").pause_reason)
    driver.jobs.pause("job", reason)
    assert not paused_itself(driver)
    driver.finish(late)
    assert driver.jobs.get("job").pause_reason == reason


def test_a_pause_that_the_first_release_wrote_over_ours_is_not_lifted(driver, late):
    write_as_first_release(driver, f"Mine now, see: the last was {late.header.run_id}.")
    assert not paused_itself(driver)
    driver.finish(late)
    assert driver.jobs.get("job").paused


def test_a_job_that_paused_itself_under_the_first_release_is_still_reported(driver):
    driver.save()
    write_as_first_release(driver, "3 runs in a row failed (max_failures); the last was 7.")
    assert paused_itself(driver)
