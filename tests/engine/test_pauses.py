"""Who paused a job decides what may lift the pause, and whether it is reported."""

import pytest
from sqlalchemy import select

from celery_tempus.engine.jobs import due, jobs
from celery_tempus.errors import InvalidInput
from tests.support.driver import at, offsets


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


@pytest.mark.parametrize("until", ["30m", at(1800), "2030-01-01T09:30"])
def test_a_pause_with_an_end_resumes_by_itself(driver, until):
    driver.save(every=600, timezone="Asia/Tokyo")
    driver.jobs.pause("job", until=until)
    assert driver.jobs.save(driver.jobs.get("job")).paused_until == at(1800)
    assert driver.store.read(due.next_times, ()) == (at(1800), None)
    assert driver.tick(1799) == []
    assert offsets(driver.tick(1800)) == [1800]
    job = driver.jobs.get("job")
    assert (job.paused, job.paused_until, len(driver.history())) == (False, None, 1)


def test_what_came_after_the_end_of_a_pause_is_caught_up(driver):
    driver.save(every=600, catch_up="all")
    driver.jobs.pause("job", until=at(1700))
    assert offsets(driver.tick(2500)) == [1800, 2400]


@pytest.mark.parametrize(
    "pause_for_good",
    [
        lambda driver: driver.jobs.pause("job"),
        lambda driver: driver.save(every=600, paused=True),
        lambda driver: write_as_first_release(driver, "Mine now."),
    ],
)
def test_the_end_of_a_pause_lifts_no_other(driver, pause_for_good):
    driver.save(every=600)
    driver.jobs.pause("job", until="1m")
    pause_for_good(driver)
    assert driver.tick(600) == []
    assert driver.jobs.get("job").paused
    assert driver.store.read(due.next_times, ()) == (None, None)


@pytest.mark.parametrize(
    ("until", "message"), [("2029-12-31", "not in the future"), ("soon", "such as '2h'")]
)
def test_a_bad_end_pauses_nothing(driver, until, message):
    driver.save(every=600)
    with pytest.raises(InvalidInput, match=message):
        driver.jobs.pause("job", until=until)
    assert not driver.jobs.get("job").paused
