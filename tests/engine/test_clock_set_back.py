"""The database's clock is two hours ahead for a moment."""

from celery_tempus import At, Link, Retry
from celery_tempus.scheduler.clock_monitor import ClockMonitor
from tests.support.driver import at, offsets

AHEAD = 7200


def set_back(driver, to):
    driver.move_to(to)
    ClockMonitor(driver.store).check()


def test_jobs_go_on_and_the_instant_that_ran_early_is_not_repeated(driver):
    driver.save(every=1800)
    assert offsets(driver.tick(AHEAD + 100)) == [7200]
    set_back(driver, 125)
    ran = [run for second in range(1800, 9001, 1800) for run in driver.tick(second)]
    assert offsets(ran) == [1800, 3600, 5400, 9000]
    assert {run.state for run in driver.history()} == {"succeeded"}
    assert driver.jobs.get("job").run_count == 5


def test_only_instants_that_have_passed_stay_missed(driver):
    driver.save(every=10, catch_up="none")
    driver.save("once", schedule=At(at(600)), catch_up="none")
    driver.tick(AHEAD + 5)
    set_back(driver, 25)
    [row] = driver.history(state="missed")
    assert (row.planned_at, row.missed_until) == (at(10), at(20))
    assert row.reason.startswith("2 instants")
    assert [run.job for run in driver.tick(600)].count("once") == 1


def test_a_job_that_was_saved_or_resumed_meanwhile_counts_from_now(driver):
    driver.save("resumed", every=60, paused=True)
    driver.save("paused", every=60, paused=True)
    driver.move_to(AHEAD)
    driver.save("saved", every=60)
    driver.jobs.resume("resumed")
    set_back(driver, 25)
    assert {job.name: job.next_run_at for job in driver.jobs} == {
        "saved": at(85),
        "resumed": at(60),
        "paused": None,
    }


def test_waits_are_counted_again_and_a_time_that_was_asked_for_stays(driver):
    driver.save("retried", retry=Retry(2, delay=30, jitter=False))
    driver.save("linked")
    driver.save("parent", then=[Link("linked", on="failure", delay=60)])
    driver.move_to(AHEAD)
    for name in ("retried", "parent"):
        driver.jobs.run(name)
    driver.work(ValueError())
    driver.submit(driver.app.signature("work"), at=at(AHEAD + 10))
    set_back(driver, 25)
    set_back(driver, 26)
    ran = [[run.job for run in driver.tick(second)] for second in (54, 55, 85, AHEAD, AHEAD + 10)]
    assert ran == [[], ["retried"], ["linked"], [], [None]]
