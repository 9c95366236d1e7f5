from functools import partial

import pytest

from celery_tempus.engine.runs import claims, outbox
from celery_tempus.model.outcome import Outcome
from tests.support.driver import at, race


def queued(driver, name="job", **fields):
    driver.save(name, **fields)
    driver.jobs.run(name)
    [ticket] = driver.dispatch()
    return ticket


def test_a_run_goes_from_pending_to_its_outcome(driver):
    driver.save(every=60)
    driver.move_to(60)
    driver.plan()
    assert [run.state for run in driver.history()] == ["pending"]
    [ticket] = driver.dispatch()
    assert driver.runs.get(ticket.run_id).state == "queued"
    driver.move_to(61.000001)
    claimant = driver.claim(ticket, worker="one")
    assert driver.runs.get(ticket.run_id).state == "running"
    driver.move_to(63)
    driver.finish(claimant, {"total": 3})
    run = driver.runs.get(ticket.run_id)
    assert (run.state, run.trigger, run.worker, run.result) == ("succeeded", "schedule", "one", {"total": 3})
    assert (run.planned_at, run.started_at, run.finished_at) == (at(60), at(61.000001), at(63))
    assert [(attempt.number, attempt.state) for attempt in run.attempts] == [(1, "succeeded")]


def test_one_of_many_racing_deliveries_wins(make_driver):
    first, *_ = workers = [make_driver() for _ in range(4)]
    for number in range(6):
        first.save(f"job{number}")
        first.jobs.run(f"job{number}")
        [ticket] = first.dispatch(tracked=number % 2 == 0)
        claimants = race([partial(worker.claim, ticket, f"w{n}") for n, worker in enumerate(workers)])
        [winner] = filter(None, claimants)
        assert first.runs.get(ticket.run_id).worker == winner.worker


def test_a_claim_is_for_one_attempt_and_may_be_repeated_by_its_winner(driver):
    ticket = queued(driver)
    assert driver.claim(ticket._replace(attempt=2)) is None
    with pytest.raises(claims.NoRow):
        driver.claim(ticket._replace(run_id="unknown"))
    winner = driver.claim(ticket)
    assert driver.store.write(claims.claim, winner).id == ticket.run_id
    driver.finish(winner)
    assert driver.claim(ticket) is None


def test_only_the_winner_finishes_and_only_once(driver):
    winner = driver.claim(queued(driver))
    assert not driver.finish(winner._replace(token="loser"), "wrong")
    assert driver.history()[0].state == "running"
    assert driver.finish(winner, ValueError("first"))
    finished = driver.history()
    driver.move_to(5)
    assert driver.finish(winner, ValueError("first"))
    assert driver.finish(winner, "second")
    assert driver.history() == finished
    assert finished[0].error == "ValueError: first"
    assert driver.jobs.get("job").failures_in_row == 1


def test_a_late_outcome_replaces_lost(driver):
    winner = driver.claim(queued(driver))
    driver.finish(winner, Outcome("lost"))
    driver.finish(winner, 7)
    [run] = driver.history()
    assert (run.state, run.result, run.is_dead_letter) == ("succeeded", 7, False)


def test_a_worker_that_is_quicker_than_beat_keeps_its_outcome(driver):
    driver.save()
    for tracked in (True, False):
        driver.jobs.run("job")
        batch = driver.take()
        driver.finish(driver.claim(*driver.tickets(batch)))
        driver.record_batch(batch, tracked)
    assert [run.state for run in driver.history()] == ["succeeded"] * 2


def test_a_batch_is_taken_again_only_after_its_lease(driver):
    driver.save()
    run_id = driver.jobs.run("job").id
    abandoned = driver.take()
    assert not driver.take().runs
    driver.move_to(outbox.PUBLISH_LEASE.total_seconds())
    assert [run.id for run in driver.take().runs] == [run_id]
    driver.record_batch(abandoned, tracked=False)
    assert driver.runs.get(run_id).state == "pending"


def test_an_expired_run_is_neither_sent_nor_started(driver):
    in_time, too_late = queued(driver, "in time", expires=30), queued(driver, "too late", expires=30)
    driver.save("unsent", expires=30)
    driver.jobs.run("unsent")
    driver.move_to(29)
    running = driver.claim(in_time)
    driver.move_to(30)
    assert driver.claim(too_late) is None
    assert driver.dispatch() == []
    driver.finish(running)
    assert [(run.state, run.reason) for run in driver.history()] == [
        ("succeeded", None),
        ("missed", "It expired before a worker could start it."),
        ("missed", "It expired before a worker could start it."),
    ]
