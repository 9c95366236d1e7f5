"""Claims that the database answers late, and rows that their live worker does not know."""

import threading
from concurrent.futures import Future

import pytest

from celery_tempus.engine.runs import batches, claims
from celery_tempus.engine.runs.claims import ClaimRequest
from celery_tempus.errors import StoreInDoubt
from celery_tempus.model.outcome import Outcome
from celery_tempus.worker.answers import Answer, Claim
from celery_tempus.worker.store_calls import StoreCalls
from celery_tempus.worker.store_writes import Write
from tests.delivery.test_resending import SOURCE, starts
from tests.engine.test_batches import waiting
from tests.support.driver import Driver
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


def test_what_gathers_during_a_batch_is_the_next_and_a_bad_call_harms_no_other(driver, monkeypatch):
    requests, calls = waiting(driver, 5), StoreCalls(driver.store, driver.store.write, lambda: False)
    sizes, may_write, write = [], threading.Event(), batches.write

    def slow_and_choosy(tx, asked, successes, waits):
        sizes.append(len(asked) + len(successes))
        assert may_write.wait(30)
        if requests[-1] in asked:
            raise ValueError("a bad row")
        return write(tx, asked, successes, waits)

    monkeypatch.setattr(batches, "write", slow_and_choosy)
    monkeypatch.setattr(calls.writes, "is_any_stuck", lambda: False)
    monkeypatch.setattr(calls.writes, "_is_batch_stuck", lambda: False)
    for request in requests:
        calls.open(Claim(request, True, lambda: None))
    questions = [calls.begin_claim(requests[0].token)]
    wait_for(lambda: sizes)
    questions += [calls.begin_claim(request.token) for request in requests[1:]]
    may_write.set()
    wait_for(lambda: calls.writes.is_idle)

    assert [question.wait().verdict for question in questions] == ["run"] * 4 + ["wait"]
    assert sizes[:2] == [1, 4]
    calls.finish(requests[0].token, Outcome("succeeded"))
    for _ in range(2):
        calls.succeed(requests[1].token, "7", False)
    wait_for(lambda: calls.writes.is_idle)
    calls.writes.end()
    assert [run.state for run in driver.history()] == ["succeeded"] * 2 + ["running"] * 2 + ["queued"]


def test_a_plain_message_that_was_refused_late_is_dropped_though_the_database_has_gone(driver):
    claim, calls = claim_of(driver, tracked=False), StoreCalls(driver.store, driver.store.write, lambda: True)
    calls.open(claim)
    claim.call = Future()
    claim.call.set_result(Answer("drop"))
    assert calls.claim("token").verdict == "drop"


def test_a_row_that_the_database_cannot_write_fails_no_other_claim(shared_server, cleanup):
    driver = cleanup.enter_context(Driver(shared_server("postgresql").new_database()))
    requests, calls = waiting(driver, 3), StoreCalls(driver.store, driver.store.write, lambda: False)
    driver.sql("CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE data_corrupted; END'")
    driver.sql(
        "CREATE TRIGGER damage BEFORE UPDATE ON tempus_runs FOR EACH ROW "
        f"WHEN (OLD.id = '{requests[0].header.run_id}') EXECUTE FUNCTION fail()"
    )
    writes = [Write(Claim(request, True, lambda: None), Future()) for request in requests]

    calls.writes._write_batch(calls.writes._write_usual, writes)

    assert [write.call.exception(30) is None for write in writes] == [False, True, True]
    assert [run.state for run in driver.history()] == ["queued", "running", "running"]


def behind_a_running_run(driver):
    """The claim of a plain message, which will put its run back to wait."""
    claim = claim_of(driver, tracked=False)
    driver.jobs.run("job")
    [other] = driver.dispatch()
    assert driver.claim(other)
    return claim


def test_a_plain_message_waits_if_its_run_may_have_been_put_back(driver, monkeypatch):
    claim, write = behind_a_running_run(driver), driver.store.write

    def unanswered(*args):
        result = write(*args)
        if driver.history()[0].state == "pending":
            raise StoreInDoubt("The answer to its commit was lost.")
        return result

    monkeypatch.setattr(driver.store, "write", unanswered)
    calls = StoreCalls(driver.store, write, lambda: False)
    calls.open(claim)
    assert calls.claim("token").verdict == "wait"
    wait_for(lambda: not claim.call or claim.call.done())
    assert driver.history()[0].state == "pending"


def test_a_run_is_not_put_back_once_its_plain_message_runs_untracked(driver):
    claim, calls = behind_a_running_run(driver), StoreCalls(driver.store, driver.store.write, lambda: False)
    claim.verdict, late = "run untracked", Write(claim, Future())
    calls.writes.submit(late, claim.is_usual)
    late.call.result(30)
    assert driver.history()[0].state == "sent"


@pytest.mark.parametrize("put_back", [claims.release, claims.give_back, claims.leave_to_own_strategy])
def test_a_run_that_went_out_in_time_is_not_missed_when_a_worker_puts_it_back(driver, put_back):
    driver.save(every=10)
    driver.move_to(10)
    driver.plan()
    [header] = driver.dispatch()
    request = ClaimRequest(header._replace(is_sealed=True), "token", "w", "w")
    if put_back is not claims.leave_to_own_strategy:
        assert driver.store.write(claims.claim, request)
    driver.store.write(put_back, request)

    driver.move_to(600)  # scheduling was down meanwhile
    assert [run.id for run in driver.take(serving_since=600).runs] == [header.run_id]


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
