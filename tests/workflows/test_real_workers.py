"""Real beat and workers: the same canvases under Celery and as workflows, and queues without Tempus."""

import gc

import pytest
from celery import chain, chord, group

from celery_tempus.celery_hooks.sandboxing import make_current
from tests.support.cluster import Cluster
from tests.support.servers import Redis
from tests.support.waiting import wait_for

TASKS = """
from celery import chain, chord, group
from celery_tempus import TempusTask

@app.task(name="step")
def step(*given, name, **more):
    note("step", name=name)
    return [name, *given, *more.values()]

@app.task(name="become", bind=True, base=TempusTask)
def become(self, *given, canvas):
    return self.replace(app.signature(canvas))
"""


@pytest.fixture(scope="module")
def _running(tmp_path_factory, shared_server):
    shared_server("redis")  # skips if it is not installed
    database = shared_server("postgresql").new_database()
    with (
        Redis() as redis,
        Cluster(tmp_path_factory.mktemp("canvas"), redis.new_broker(), database) as cluster,
    ):
        cluster.write_app(TASKS, result_backend=cluster.broker_url)
        cluster.beat()
        cluster.worker()
        yield cluster
        gc.collect()  # an AsyncResult unsubscribes when it is freed, which needs Redis
        cluster.app.backend.result_consumer.stop()
        cluster.app.backend.result_consumer._pubsub = None


@pytest.fixture
def fleet(_running, show_logs):
    show_logs(_running.processes)
    return _running


CANVASES = {
    "chain": lambda s, _: chain(s("a"), s("b", 1), s("c").set(immutable=True), s("d")),
    "group": lambda s, _: group(s("a"), s("b")),
    "group of one": lambda s, _: group(s("a")),
    "empty group": lambda s, _: group([]),
    "chord": lambda s, _: chord([s("a"), s("b")], s("c")),
    "chord of one": lambda s, _: chord([s("a")], s("b")),
    "chord of none": lambda s, _: chord([], s("a")),
    "group of one in a chain": lambda s, _: chain(s("a"), group(s("b")), s("c")),
    "group of one, piped": lambda s, _: group(s("a")) | s("b"),
    "fan out and in": lambda s, _: chain(s("a"), group(s("b"), s("c")), s("d"), s("e")),
    "ends in a group": lambda s, _: chain(s("a"), group(s("b"), s("c"))),
    "group after group": lambda s, _: chain(group(s("a"), s("b")), group(s("c"), s("d"))),
    "group in a group": lambda s, _: group(s("a"), group(s("b"), s("c")), s("d")),
    "chains in a group": lambda s, _: group(s("a") | s("b"), s("c") | s("d")),
    "chain that ends in a group, in a group": lambda s, _: group(s("a"), s("b") | group(s("c"), s("d"))),
    "the same alone in a group": lambda s, _: group([s("a") | group(s("b"), s("c"))]),
    "the same in a chord": lambda s, _: chord([s("a"), s("b") | group(s("c"), s("d"))], s("e")),
    "chord in a chord": lambda s, _: chord([chord([s("a"), s("b")], s("c")), s("d")], s("e") | s("f")),
    "two chords": lambda s, _: chain(
        s("a"), chord([s("b"), s("c")], s("d")), chord([s("e"), s("f")], s("g"))
    ),
    "partial arguments": lambda s, _: chain(s("a"), s("b")).clone(args=(1,)),
    "link": lambda s, _: s("a").set(link=s("side")) | s("b"),
    "replaced by a step": lambda s, become: s("a") | become(s("b")) | s("c"),
    "replaced by a group": lambda s, become: become(group(s("a"), s("b"))) | s("c"),
    "replaced in a chord": lambda s, become: chord([become(s("a") | s("b")), s("c")], s("d")),
    "replaced by a chord": lambda s, become: chain(become(chord([s("a"), s("b")], s("c"))), s("d")),
}


def makers(app):
    def step(name, *args):
        return app.signature("step", args, {"name": name})

    return step, lambda canvas: app.signature("become", (), {"canvas": canvas})


# On some older releases Celery itself gives no result for these, so there is nothing to compare.
NEEDS_NEWEST = dict.fromkeys(
    ["the same alone in a group", "the same in a chord"], pytest.mark.needs("celery>=5.7")
)


@pytest.mark.parametrize("name", [pytest.param(name, marks=NEEDS_NEWEST.get(name, ())) for name in CANVASES])
def test_the_result_is_the_one_that_celery_gives(fleet, name, cleanup):
    make_current(cleanup, fleet.app)  # an empty group has no app of its own
    workflow = fleet.tempus.submit(CANVASES[name](*makers(fleet.app)))
    assert CANVASES[name](*makers(fleet.app)).delay().get(timeout=30) == workflow.wait(30)


def test_a_call_that_fans_out_gets_a_true_outcome_and_its_result(fleet):
    step, become = makers(fleet.app)
    workflow = fleet.tempus.submit(
        become(chord([step(str(n)) for n in range(300)], step("end").set(immutable=True)))
    )
    assert fleet.app.AsyncResult(workflow.id).get(timeout=120) == workflow.wait(0) == ["end"]
    assert len(fleet.tempus.runs.list(workflow=workflow.id, state="succeeded", limit=None)) == 301


def test_outside_a_workflow_a_replacement_for_an_untracked_queue_stays_celerys(fleet):
    step, become = makers(fleet.app)
    run = fleet.tempus.submit(become(step("a").set(queue="untracked")))
    wait_for(lambda: fleet.depth("untracked"))
    wait_for(lambda: fleet.tempus.runs.get(run.id).state == "sent")
    assert fleet.tempus.runs.list(workflow=run.id) == []


def test_a_step_waits_for_a_worker_with_tempus_and_the_workflow_says_so(fleet):
    step, _ = makers(fleet.app)
    fleet.write_app(
        TASKS.replace("base=TempusTask", "").replace("from celery_tempus import TempusTask", ""),
        name="stock",
        tempus=False,
    )
    stock = fleet.worker("-Q", "other", app="stock", pool="solo", concurrency=1)
    workflow = fleet.tempus.submit(step("elsewhere").set(queue="other") | step("after"))
    stock.wait_for_log("needs-a-worker-with-celery-tempus")
    wait_for(lambda: "on the queue 'other'" in (fleet.tempus.runs.get(workflow.id).reason or ""))
    stock.kill()
    assert not [entry for entry in fleet.ledger("step") if entry["name"] in ("elsewhere", "after")]

    fleet.worker("-Q", "other", pool="solo", concurrency=1)
    assert workflow.wait(90) == ["after", ["elsewhere"]]
