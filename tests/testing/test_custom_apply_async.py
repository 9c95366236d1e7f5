"""Replaying one of the messages that a task's own `apply_async` made repeats none of the others."""

import pytest
from celery import Task, chain
from celery.beat import BeatLazyFunc

from celery_tempus import Job, TempusTask
from celery_tempus.testing import Sandbox


class ForEachTenant(Task):
    def apply_async(self, args=None, kwargs=None, **options):
        for tenant in "abc":
            result = super().apply_async([*args, tenant], **{**options, "headers": {"tenant": tenant}})
        return result


class StoredForEachTenant(ForEachTenant, TempusTask):
    pass


@pytest.mark.parametrize("way", ["job", "entry in code", "submit", "call", "step"])
def test_a_replay_is_for_the_tenant_that_failed(app, tempus, task, way):
    seen, failing = [], "a" if way == "step" else "b"  # only the first message is the step
    broken = {failing}

    @task(name="work", base=StoredForEachTenant if way == "call" else ForEachTenant, bind=True)
    def work(self, *args):
        seen.append((args, self.request.get("tenant")))
        if args[-1] in broken:
            raise ValueError

    work.retry_policy = None
    if way == "entry in code":
        app.conf.beat_schedule = {"job": {"task": "work", "schedule": 3600, "args": [BeatLazyFunc(int, "1")]}}
    with Sandbox(app) as sandbox:
        if way == "job":
            tempus.jobs.save(Job(name="job", task="work", args=[1], schedule={"every": "1h"}))
        elif way == "call":
            work.delay(1)
        elif way != "entry in code":
            tempus.submit(chain(work.s(1)) if way == "step" else work.s(1))
        sandbox.advance("61m")
        assert sorted(seen) == [((1, tenant), tenant) for tenant in "abc"]
        seen.clear()
        broken.clear()
        [replay] = tempus.dlq.replay()
        sandbox.advance()
        assert seen == [((1, failing), failing)]
        assert tempus.runs.get(replay.id).state == "succeeded"
