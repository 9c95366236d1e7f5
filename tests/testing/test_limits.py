"""Limits as users declare them, in the sandbox."""

import pytest

from celery_tempus import Job, Limit, TempusTask
from celery_tempus.errors import InvalidInput


def test_calls_submits_jobs_and_replays_share_a_rate_for_each_value(sandbox, tempus, task):
    start, seen = sandbox.now, []

    @task(base=TempusTask, bind=True, retry_policy=None, limits=[Limit("api", per="partner", rate="1/m")])
    def sync(self, customer, partner=7):
        seen.append((customer, (sandbox.now - start).total_seconds()))
        if len(seen) == 1:
            raise ValueError

    failed = sync.delay("call")
    sync.delay("other", partner={"id": 7})
    tempus.submit(sync.s("submit", 7))
    tempus.jobs.save(Job(name="job", task=sync.name, args=["job"], kwargs={"partner": 7}))
    tempus.jobs.run("job")
    sandbox.advance()
    tempus.dlq.replay([failed.id])
    sandbox.advance("1h")
    assert seen == [("call", 0), ("other", 0), ("submit", 60), ("job", 120), ("call", 180)]


def test_a_retry_that_cannot_be_stored_does_not_go_round_the_limit(sandbox, tempus, task):
    starts = []

    @task(base=TempusTask, bind=True, retry_policy=None, limits=[Limit("api", rate="1/h")])
    def sync(self, text):
        starts.append(sandbox.now)
        if not text:
            raise self.retry(args=["x" * 2**21], countdown=1)

    run_id = sync.delay("").id
    sandbox.advance("1m")
    run = tempus.runs.get(run_id)
    assert (len(starts), run.state) == (1, "failed")
    assert "cannot be retried" in run.error


def test_a_jobs_per_finds_a_positional_argument(sandbox, tempus, task):
    @task()
    def report(customer, partner): ...

    for customer in "ab":
        limit = {"name": "api", "per": "partner", "rate": "1/m"}
        tempus.jobs.save({"name": customer, "task": report.name, "args": [customer, 7], "limits": [limit]})
        tempus.jobs.run(customer)
    assert [run.job for run in sandbox.advance("59s")] == ["a"]
    assert [run.job for run in sandbox.advance("1s")] == ["b"]


def test_the_log_says_that_a_plain_delay_is_not_limited(sandbox, tempus, task, caplog):
    @task(limits=[Limit("api", concurrency=0)])
    def plain(): ...

    @task(limits={"memory": "1G"})
    def means_something_else(): ...

    held, free = tempus.submit(plain.s()), tempus.submit(means_something_else.s())
    assert [run.id for run in sandbox.advance("1h")] == [free.id]
    assert tempus.runs.get(held.id).waiting_for == "limit"
    assert [("plain .delay() is not" in line) for line in caplog.messages if "limit" in line] == [True]


def test_a_limit_can_be_set_before_any_worker_has_declared_it(sandbox, tempus, task):
    @task(limits=[Limit("api", rate="1/s")])
    def work(): ...

    assert tempus.limits.get("api").rate == "1/s"
    tempus.limits.set("api", concurrency=0)
    handle = tempus.submit(work.s())
    with pytest.raises(TimeoutError):
        handle.wait(60)
    tempus.limits.reset("api")
    handle.wait(0)


def test_a_limited_run_that_no_claim_could_hold_fails(sandbox, tempus, task):
    @task(base=TempusTask, limits=[Limit("api", concurrency=1)])
    def work(): ...

    with pytest.raises(InvalidInput, match="needs one known queue"):
        work.apply_async(exchange="elsewhere", routing_key="anyone")
    sandbox.advance()
    assert tempus.limits.get("api").running == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *(
            ({"rate": rate}, "is not a rate")
            for rate in ("10", "10/", "ten/m", "1.5/s", "-1/s", "1/0s", "1/y", "1/60")
        ),
        ({"rate": "0/m"}, "concurrency=0 holds everything back"),
        ({"concurrency": -1}, "greater than or equal to 0"),
        ({"concurrency": True}, "valid integer"),
        ({}, "needs a concurrency, a rate or both"),
        ({"concurency": 1}, "did you mean 'concurrency'"),
        ({"name": "project:shop", "concurrency": 1}, "may not begin with"),
    ],
)
def test_a_malformed_limit_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        Limit(**{"name": "x", **fields})


def test_a_rate_has_one_spelling():
    rates = ("10/60s", " 10 / minute", "5/90s", "1/d", "3/11m")
    assert [Limit("x", rate=rate).rate for rate in rates] == ["10/m", "10/m", "5/1m30s", "1/d", "3/11m"]


def test_a_per_that_names_no_argument_is_refused(sandbox, tempus, task):
    limits = [Limit("x", per="parter", concurrency=1)]
    message = "names 'parter', which is no argument of .*did you mean 'partner'"

    @task()
    def plain(partner): ...

    with pytest.raises(InvalidInput, match=message):
        tempus.jobs.save(Job(name="job", task=plain.name, args=[1], limits=limits))
    with pytest.raises(InvalidInput, match=message):
        tempus.submit(plain.s(1).set(limits=limits))
    with pytest.raises(TypeError, match=message):

        @task(base=TempusTask, limits=limits)
        def tracked(partner): ...
