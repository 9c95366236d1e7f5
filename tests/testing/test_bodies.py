"""Tasks whose bodies do not run when they are called, or that look at their own signature."""

import asyncio
from functools import wraps

import pytest
from celery import Task

from celery_tempus import Retry, TempusTask
from celery_tempus.errors import InvalidInput


async def coroutine(): ...


async def async_generator():
    yield


def generator():
    yield


NEVER_RUN = pytest.mark.parametrize("function", [coroutine, async_generator, generator])


@NEVER_RUN
def test_a_body_that_never_ran_fails_once_with_the_cause(app, sandbox, tempus, function):
    app.task(name="work", base=TempusTask, shared=False)(function).delay()
    sandbox.advance("1h")
    (run,) = tempus.runs.list()
    assert (run.state, run.attempt) == ("failed", 1)
    assert "which Celery never" in run.error


@NEVER_RUN
@pytest.mark.parametrize("options", [{}, {"autoretry_for": (OSError,)}])
def test_a_job_or_one_shot_of_it_is_refused(app, sandbox, tempus, function, options):
    work = app.task(name="work", shared=False, **options)(function)
    with pytest.raises(InvalidInput, match=r"task: work (is an `async def`|has a `yield`)"):
        tempus.jobs.save({"name": "job", "task": "work"})
    with pytest.raises(InvalidInput, match="Nothing was submitted"):
        tempus.submit(work.s())


def test_an_async_def_that_something_awaits_succeeds(app, sandbox, tempus):
    class Awaiting(Task):
        def __call__(self):
            return asyncio.run(self.run())

    app.task(name="by_base", base=Awaiting, shared=False)(coroutine)
    app.task(name="by_decorator", shared=False)(wraps(coroutine)(lambda: asyncio.run(coroutine())))
    for name in ("by_base", "by_decorator"):
        tempus.jobs.save({"name": name, "task": name})
        tempus.jobs.run(name)
    assert [run.state for run in sandbox.advance()] == ["succeeded"] * 2


@pytest.mark.parametrize("options", [{}, {"countdown": 5}])
def test_making_its_own_signature_costs_a_task_no_attempt(sandbox, tempus, task, options):
    @task(base=TempusTask, bind=True, retry_policy=Retry(attempts=3))
    def work(self):
        self.signature_from_request(**options)
        raise ValueError

    work.delay()
    sandbox.advance("1h")
    assert [(run.state, run.attempt) for run in tempus.runs.list()] == [("failed", 3)]
