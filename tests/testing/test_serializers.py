"""A task gets from a row what `.delay()` would deliver, whatever its serializer."""

import io
from collections import OrderedDict, namedtuple
from datetime import datetime
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from celery import Task, chain
from celery.beat import BeatLazyFunc
from celery.signals import after_task_publish
from pydantic import BaseModel

from celery_tempus import Job, Retry, SingletonTask, TempusTask
from celery_tempus.celery_hooks.tasks import takes_pydantic_models
from celery_tempus.context import Context
from celery_tempus.errors import InvalidInput
from celery_tempus.model.bodies import encode_run_call, real_arguments
from celery_tempus.model.call import decode_call, encode_call
from celery_tempus.sources.files import dead_letter_files
from celery_tempus.testing import Sandbox

ODD = {7: (1, 2), "set": {3}, "third": Fraction(1, 3), "__type__": OrderedDict(a=b"\xff")}
ODD["at"] = datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))
LOADS = []
Login = namedtuple("Login", "user password")


class Counted:
    """Notes each time that it is unpickled."""

    def __init__(self):
        self.state = 1

    def __setstate__(self, state):
        LOADS.append(state)


@pytest.fixture
def app(app):
    app.conf.update(task_serializer="pickle", accept_content=["pickle", "json"])
    return app


@pytest.fixture
def seen():
    return []


@pytest.fixture
def work(task, seen):
    """It fails twice, so the third attempt is made from the row."""

    @task(name="work", base=TempusTask, bind=True, retry_policy=Retry(attempts=3))
    def work(self, value, **named):
        seen.append(repr((value, named)))
        if self.request.retries < 2:
            raise ValueError() if self.request.retries else self.retry(countdown=1)

    return work


WAYS = {
    "call": lambda work, tempus: work.delay(ODD, named=ODD),
    "countdown": lambda work, tempus: work.apply_async([ODD], {"named": ODD}, countdown=60),
    "submit": lambda work, tempus: tempus.submit(work.s(ODD, named=ODD)),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_attempt_gets_the_arguments_unchanged(sandbox, tempus, work, seen, way):
    run_id = WAYS[way](work, tempus).id
    sandbox.advance("1h")
    assert seen == [repr((ODD, {"named": ODD}))] * 3
    shown = tempus.runs.get(run_id).args[0]
    assert (shown["7"], shown["set"], shown["at"]) == ([1, 2], [3], ODD["at"])


def test_an_entrys_lazy_argument_is_kept_for_its_retries(app, tempus, work, seen):
    values = iter([ODD])
    entry = {"task": "work", "schedule": 3600, "args": [BeatLazyFunc(next, values)]}
    app.conf.beat_schedule = {"job": entry}
    with Sandbox(app) as sandbox:
        sandbox.advance("90m")
    assert seen == [repr((ODD, {}))] * 3


def test_a_retrys_new_arguments_and_a_links_are_kept(sandbox, task, seen):
    after = task(name="after")(lambda value: seen.append(value))

    @task(base=TempusTask, bind=True)
    def work(self, value):
        seen.append(value)
        if value == 1:
            raise self.retry(args=[{2: (3,)}], countdown=5)

    work.apply_async([1], link=after.si({4: (5,)}), countdown=5)
    sandbox.advance("1m")
    assert seen == [1, {2: (3,)}, {4: (5,)}]


def test_each_message_of_a_fan_out_keeps_its_arguments_for_its_retries(sandbox, tempus, task, seen):
    class ForEachTenant(Task):
        def apply_async(self, args=None, kwargs=None, **options):
            for tenant in (1, 2):
                super().apply_async([{tenant: (0,)}], **options)

    @task(name="work", base=ForEachTenant, bind=True, retry_policy=Retry(attempts=2))
    def work(self, tenant=None):
        seen.append(tenant)
        if not self.request.retries:
            raise ValueError

    tempus.submit(work.s())
    sandbox.advance("1h")
    assert sorted(seen, key=repr) == [{1: (0,)}] * 2 + [{2: (0,)}] * 2


def test_a_dead_letter_is_replayed_unchanged_and_exported_masked(sandbox, app, tempus, task, seen):
    @task(base=TempusTask, retry_policy=None)
    def work(value):
        seen.append(value)
        raise ValueError

    run_id = work.delay(ODD).id
    sandbox.advance()
    exported = dead_letter_files.write(Context.of(app), [run_id], out := io.StringIO(), reveal=False)
    assert exported.masked == [run_id]
    assert '"base64": "********"' in out.getvalue()
    assert not tempus.dlq.replay(run_id, args=[1])
    tempus.dlq.replay(run_id)
    sandbox.advance()
    assert seen == [ODD, ODD]


@pytest.mark.parametrize("secret", [Login("ada", "hunter2"), [(b"authorization", b"hunter2")]], ids=repr)
def test_the_likeness_keeps_the_names_that_tell_a_secret(sandbox, app, task, secret):
    @task(base=TempusTask, retry_policy=None)
    def work(value):
        raise ValueError

    run_id = work.delay(secret).id
    sandbox.advance()
    exported = dead_letter_files.write(Context.of(app), [run_id], out := io.StringIO(), reveal=False)
    assert exported.masked == [run_id]
    assert "hunter2" not in out.getvalue()


def test_a_beat_that_does_not_accept_pickle_sends_it_unread(sandbox, app, task, seen):
    work = task(name="work", base=TempusTask)(lambda value, pair: seen.append((type(value), pair)))
    app.conf.accept_content = ["json"]
    LOADS.clear()
    work.apply_async([Counted(), (1, 2)], countdown=60)

    def become_a_worker(**_):
        assert not LOADS
        app.conf.accept_content = ["pickle"]

    after_task_publish.connect(become_a_worker)
    sandbox.advance("2m")
    after_task_publish.disconnect(become_a_worker)
    assert seen == [(Counted, (1, 2))]


def test_what_is_put_in_front_of_stored_arguments_stays_there(app):
    call = decode_call(encode_run_call({"task": "work", "args": [(1, 2)]}, "pickle"))
    step = decode_call(encode_call({**call.to_data(), "args": ["result", *call.args]}))
    assert real_arguments(app, step)[0] == ["result", (1, 2)]


def test_a_workflow_never_gives_a_step_what_json_has_changed(sandbox, tempus, task, seen):
    make = task(name="make")(lambda is_odd: {7: (1, 2)} if is_odd else {"7": [1, 2]})
    take = task(name="take")(lambda value: seen.append(value))
    with pytest.raises(InvalidInput, match="would change what pickle keeps"):
        tempus.submit(chain(make.s(False), take.si({7: (1, 2)})))
    odd, *others = (
        tempus.submit(chain(make.s(is_odd), last)).id
        for is_odd, last in [(True, take.s()), (False, take.s()), (True, take.si("unused"))]
    )
    sandbox.advance()
    assert sorted(seen, key=repr) == ["unused", {"7": [1, 2]}]
    assert "it is not JSON" in tempus.runs.get(odd).error
    assert [tempus.runs.get(run_id).state for run_id in others] == ["succeeded"] * 2


def test_an_id_is_not_shared_by_calls_that_only_look_alike(sandbox, work):
    first, other = Counted(), Counted()
    other.state = 2
    for _ in range(2):
        work.apply_async([first], task_id="mine", countdown=60)
    with pytest.raises(InvalidInput, match="mine"):
        work.apply_async([other], task_id="mine", countdown=60)


def test_a_singleton_tells_apart_arguments_that_are_not_json(sandbox, task):
    work = task(name="work", base=SingletonTask)(lambda value: None)
    values = [{Fraction(1, 3), "a"}, {"a", Fraction(1, 3)}, {Fraction(2, 3), "a"}]
    first, same, other = (work.delay(value).id for value in values)
    assert first == same != other
    assert [run.state for run in sandbox.advance()] == ["succeeded"] * 2


def test_a_job_refuses_what_it_would_change_and_cannot_carry_a_pickle(sandbox, tempus, work):
    with pytest.raises(InvalidInput, match="args: a job is stored as JSON"):
        tempus.jobs.save(Job(name="job", task="work", args=[{7: (1, 2)}]))
    with pytest.raises(InvalidInput, match="unknown field 'serialized'"):
        tempus.jobs.save({"name": "job", "task": "work", "args": [1], "serialized": {}})


def test_a_job_takes_the_model_that_delay_takes(sandbox, tempus, task):
    class Order(BaseModel):
        number: int

    @task(name="work", pydantic=True, serializer="json")
    def work(order: Order):
        return order.number

    job = Job(name="job", task="work", args=[Order(number=7)])
    if takes_pydantic_models(work):
        tempus.jobs.save(job)
        tempus.jobs.run("job")
        assert [run.result for run in sandbox.advance()] == [7]
    else:  # nor does this Celery's `.delay()`
        with pytest.raises(InvalidInput, match="cannot be stored as JSON"):
            tempus.jobs.save(job)
