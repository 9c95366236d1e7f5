"""Claims that the database answers late, and rows that their live worker does not know."""

from concurrent.futures import Future

from celery_tempus.engine.runs import claims
from celery_tempus.engine.runs.claims import ClaimRequest
from celery_tempus.worker.store_calls import Claim, StoreCalls
from tests.delivery.test_resending import SOURCE, starts
from tests.support.waiting import wait_for


def claim_of(driver, tracked=True):
    driver.save()
    driver.jobs.run("job")
    [header] = driver.dispatch(tracked=tracked)
    return Claim(ClaimRequest(header._replace(is_sealed=tracked), "token", "w", "w"), tracked, lambda: None)


def answered_late(driver):
    claim, calls = claim_of(driver), StoreCalls(driver.store, driver.store.write, lambda: False)
    calls.open(claim)
    answer, claim.call = calls.claim("token"), Future()
    claim.call.set_result(answer)
    return calls


def test_a_claim_that_was_won_late_still_starts_its_run(driver):
    assert answered_late(driver).claim("token").verdict == "run"


def test_it_starts_nothing_once_the_run_has_been_given_up(driver):
    calls = answered_late(driver)
    driver.move_to(600)
    assert driver.rescue()
    assert calls.claim("token").verdict == "drop"


def test_a_plain_message_that_stays_with_the_broker_is_not_published_again(driver):
    request = claim_of(driver, tracked=False).claim_request
    assert driver.store.write(claims.claim, request)
    driver.store.write(claims.release, request)
    assert ([run.state for run in driver.history()], driver.dispatch()) == (["sent"], [])
    assert driver.claim(request.header)


def test_a_run_whose_outcome_a_failover_has_forgotten_does_not_stay_running(cluster, start_beat):
    cluster.write_app(SOURCE)
    cluster.worker(pool="solo")
    handle, store = cluster.tempus.submit(cluster.app.signature("work")), cluster.tempus.store
    start_beat()
    handle.wait(30)

    store.write(lambda tx: tx.execute(tx.tables.runs.update().values(state="running", finished_at=None)))

    [run] = cluster.wait_for_runs(state="lost")
    assert "no longer runs it" in run.reason


def test_a_run_that_is_revoked_by_its_stamp_is_cancelled(cluster, start_beat):
    cluster.write_app(SOURCE)
    cluster.worker(concurrency=1)
    cluster.app.control.revoke_by_stamped_headers({"tenant": "gone"}, reply=True, timeout=20, limit=1)
    signature = cluster.app.signature("work")
    signature.stamp(tenant="gone")
    handle = cluster.tempus.submit(signature)
    start_beat()

    wait_for(lambda: cluster.tempus.runs.get(handle.id).state == "cancelled")
    assert not starts(cluster)
