"""What the store's quick paths must not skip."""

from uuid import uuid4

from celery_tempus.engine.runs import batches, claims, finishing
from celery_tempus.model.outcome import Outcome
from tests.support.driver import at

SUCCESS = Outcome("succeeded")


def claim_next(driver):
    [ticket] = driver.dispatch()
    claimant = claims.ClaimRequest(ticket, uuid4().hex, "worker", "worker")
    return claimant, driver.write_batch([claimant]).claimed[claimant.token]


def succeed(driver, claimant, row):
    """As a worker does. Returns whether the quick path was enough."""
    successes = [batches.Success(row, SUCCESS)]
    is_done = batches.takes_success(row, SUCCESS) and driver.write_batch(successes=successes).ended
    if not is_done:
        driver.store.write(finishing.finish, claimant.header, claimant.token, SUCCESS)
    return is_done


def test_a_success_wakes_runs_that_were_parked_after_its_claim(driver):
    driver.save(overlap="queue")
    driver.jobs.run("job")
    assert succeed(driver, *claim_next(driver))

    driver.jobs.run("job")
    running = claim_next(driver)
    parked = [driver.jobs.run("job").id for _ in range(2)]
    assert driver.dispatch() == []
    for run_id in parked:
        succeed(driver, *running)
        running = claim_next(driver)
        assert running[1].id == run_id
    succeed(driver, *running)
    assert [run.state for run in driver.history("job")] == ["succeeded"] * 4


def test_a_backfill_of_the_first_unplanned_instant_does_not_hide_that_the_rest_were_missed(driver):
    driver.save(every=100)
    driver.move_to(550)
    driver.jobs.backfill("job", at(100), at(100))
    driver.work()
    driver.plan()
    [missed] = driver.history("job", "missed")
    assert missed.planned_at <= at(200)
    assert missed.missed_until >= at(400)
