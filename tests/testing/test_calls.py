"""What a call or a retry must carry over from Celery's own way of making them."""

from itertools import count
from unittest import mock

import pytest
from celery import signals
from celery.beat import BeatLazyFunc
from celery.exceptions import SoftTimeLimitExceeded
from celery.schedules import crontab
from kombu import Connection, Producer
from pydantic import BaseModel
from sqlalchemy.orm import sessionmaker

from celery_tempus import Retry, SingletonTask, TempusTask
from celery_tempus.errors import InvalidInput, StoreUnavailable
from celery_tempus.testing import Sandbox


@pytest.fixture
def context(cleanup):
    """Its tenant goes into every message, as with a tracing or tenancy library."""
    context = {"tenant": "acme", "signals": 0}

    def stamp(headers, **_):
        headers["tenant"] = context["tenant"]
        headers["headers"] = {"trace": "1"}
        context["signals"] += 1

    signals.before_task_publish.connect(stamp, weak=False)
    cleanup.callback(signals.before_task_publish.disconnect, stamp)
    return context


@pytest.mark.parametrize("countdown", [None, 60])
def test_the_callers_headers_reach_every_attempt_and_the_replay(sandbox, tempus, task, context, countdown):
    seen = []

    @task(base=TempusTask, bind=True, max_retries=1)
    def work(self):
        seen.append(self.request.tenant)
        raise ValueError

    work.apply_async(countdown=countdown)
    assert context["signals"] == 1
    context["tenant"] = None
    sandbox.advance("1h")
    tempus.dlq.replay(job=work.name)
    sandbox.advance("1h")
    assert seen == ["acme"] * 4


def test_an_error_in_before_start_is_retried_without_the_errback(sandbox, task):
    seen = []

    class Connecting(TempusTask):
        def before_start(self, *_):
            if not self.request.retries:
                raise ConnectionError

    work = task(name="work", base=Connecting)(lambda: seen.append("body"))
    errback = task(name="errback")(lambda *_: seen.append("errback"))
    result = work.apply_async(link_error=errback.s())
    sandbox.advance("1h")
    assert (seen, result.state) == (["body"], "SUCCESS")


def test_no_policy_retries_what_dont_autoretry_for_names(sandbox, tempus, task):
    work = task(name="work", base=TempusTask, autoretry_for=[Exception], dont_autoretry_for=[KeyError])
    run_id = work(lambda: {}["absent"]).delay().id
    sandbox.advance("1h")
    run = tempus.runs.get(run_id)
    assert (run.state, run.attempt) == ("failed", 1)


@pytest.mark.parametrize("by_policy", [False, True])
def test_a_retry_has_the_lazy_arguments_of_its_first_attempt(app, tempus, task, by_policy):
    seen = []

    @task(name="work", bind=True, retry_policy=Retry())
    def work(self, batch):
        seen.append(batch)
        if not self.request.retries:
            raise ValueError() if by_policy else self.retry(countdown=5)

    batches = BeatLazyFunc(count(1).__next__)
    app.conf.beat_schedule = {"job": {"task": "work", "schedule": 3600, "args": [batches]}}
    with Sandbox(app) as sandbox:
        sandbox.advance("121m")
    assert seen == [1, 1, 2, 2]


def test_submit_takes_a_model_and_a_time_with_blanks(sandbox, tempus, task):
    class Order(BaseModel):
        number: int

    @task(pydantic=True)
    def work(order: Order):
        return order.number

    tempus.submit(work.s(Order(number=7)), at="2030-01-01 09:00:00 +02:00")
    assert [(run.planned_at.hour, run.result) for run in sandbox.advance("1d")] == [(7, 7)]


def test_a_session_factory_is_not_taken_for_a_session(sandbox, app, tempus):
    with pytest.raises(ValueError, match="not sessionmaker"):
        tempus.submit(app.signature("work"), session=sessionmaker())


@pytest.mark.parametrize("base", [TempusTask, SingletonTask])
def test_each_step_of_a_chain_that_is_called_twice_has_two_rows(sandbox, tempus, task, base):
    step = task(name="step", base=base)(lambda number: number)
    steps = step.si(1) | step.si(2)
    for _ in range(2):
        steps.delay()
        sandbox.advance()
    assert [run.result for run in tempus.runs.list(state="succeeded")] == [2, 1, 2, 1]


@pytest.mark.parametrize("place", ["celery_tempus.broker.connection._ping", "kombu.Producer.publish"])
def test_a_call_does_not_swallow_its_callers_time_limit(sandbox, task, place):
    work = task(name="work", base=TempusTask)(lambda: 7)
    with mock.patch(place, side_effect=SoftTimeLimitExceeded), pytest.raises(SoftTimeLimitExceeded):
        work.delay()
    assert [run.result for run in sandbox.advance("1m")] == [7]


def test_resuming_does_not_fire_a_schedule_that_lives_in_code(app, tempus, task):
    class Nightly(crontab):
        def is_due(self, last_run_at):
            return super().is_due(last_run_at)

    task(name="work")(lambda: None)
    app.conf.beat_schedule = {"job": {"task": "work", "schedule": Nightly(0, 3, app=app)}}
    with Sandbox(app) as sandbox:
        tempus.jobs.pause("job")
        sandbox.advance("60h")
        tempus.jobs.resume("job")
        assert [run.planned_at.hour for run in sandbox.advance("1d")] == [3]


def test_a_call_for_another_broker_is_refused(sandbox, app, task):
    work = task(name="work", base=TempusTask)(lambda: None)
    with Connection("memory://elsewhere/") as other:
        for options in ({"connection": other}, {"producer": Producer(other)}):
            with pytest.raises(InvalidInput, match="another broker"):
                work.apply_async(**options)
    with app.connection_for_write() as own, app.producer_or_acquire() as producer:
        work.apply_async(connection=own)
        work.apply_async(producer=producer)
    assert [run.state for run in sandbox.advance()] == ["succeeded"] * 2


def test_a_singletons_call_says_when_its_headers_could_not_be_stored(sandbox, task, context, caplog):
    work = task(name="work", base=SingletonTask)(lambda: None)
    with mock.patch("celery_tempus.engine.runs.one_shots.replace_call", side_effect=StoreUnavailable("down")):
        run_id = work.apply_async(countdown=60).id
    assert f"Run {run_id} is stored without its caller's headers" in caplog.text
