"""A worker publishes what follows a success itself, and leaves to beat what it cannot."""

from contextlib import suppress

from celery.exceptions import SoftTimeLimitExceeded
from kombu import Producer

from celery_tempus.engine.cluster import queues
from celery_tempus.engine.runs import next_runs, outbox
from celery_tempus.worker import next_messages
from tests.engine.test_batches import SUCCESS, claim_all
from tests.support.waiting import wait_for

ROUTED = {"unserved": "sent", "waiting": "queued"}
SOURCE = """
from celery.signals import before_task_publish

@app.task(name="add")
def add(number=0):
    if number == 1:
        wait_until_released("second")
    return number + 1

@before_task_publish.connect
def on_publish(body, **_):
    note("published", args=list(body[0]))
    if list(body[0]) == [12]:
        os._exit(1)
"""


def test_chains_and_links_go_on_without_beat_and_a_death_only_delays_them(make_cluster, start_beat):
    cluster = make_cluster(database="postgresql")
    cluster.write_app(SOURCE)
    cluster.tempus.store.autocommit(queues.note_consumers, ["elsewhere"])
    cluster.worker()
    tempus, beat = cluster.tempus, start_beat(on=cluster)

    def state_of(handle):
        return tempus.runs.get(handle.id).state

    def work_until(condition):
        wait_for(lambda: (beat.work(), condition())[1])

    chain = tempus.submit({"chain": [{"task": "add"}] * 5})
    work_until(lambda: [run.args for run in tempus.runs.list(workflow=chain.id, state="running")] == [[1]])
    cluster.release("second")
    assert chain.wait(30) == 5

    tempus.jobs.save({"name": "last", "task": "add"})
    tempus.jobs.save(
        {"name": "first", "task": "add", "args": [6], "then": [{"job": "last", "pass_result": True}]}
    )
    tempus.jobs.run("first")
    beat.work()
    assert cluster.wait_for_runs("last", "succeeded")[0].result == 8

    tempus.jobs.save({"name": "unserved", "task": "add", "queue": "nobody"})
    tempus.jobs.save({"name": "waiting", "task": "add", "queue": "elsewhere"})
    tempus.jobs.save({"name": "both", "task": "add", "then": ["unserved", "waiting"]})
    tempus.jobs.run("both")
    work_until(lambda: all(tempus.runs.list(job=job, state=state) for job, state in ROUTED.items()))
    assert (cluster.depth("nobody"), cluster.depth("elsewhere")) == (1, 1)

    dying = tempus.submit({"chain": [{"task": "add", "args": [10]}, *[{"task": "add"}] * 2]})
    work_until(lambda: state_of(dying) == "succeeded")
    assert [run.attempt for run in tempus.runs.list(workflow=dying.id)] == [1, 1, 1]
    assert {(2,), (3,), (4,), (7,), (12,)} <= {tuple(entry["args"]) for entry in cluster.ledger("published")}


def test_a_publish_that_a_time_limit_interrupts_is_not_taken_for_unsent(driver, monkeypatch):
    def interrupted(*_, **__):
        raise SoftTimeLimitExceeded

    driver.save("next")
    driver.save(then=["next"])
    driver.jobs.run("job")
    batch = driver.store.write(next_runs.succeed_and_link, *claim_all(driver), SUCCESS, lambda task: True)
    driver.store.autocommit(queues.note_consumers, ["celery"])
    batch.tracking = driver.store.read(queues.tracking)
    monkeypatch.setattr(Producer, "publish", interrupted)

    with suppress(SoftTimeLimitExceeded):
        driver.store.write(outbox.record_batch, batch, next_messages.publish(driver.app, batch, "store"))

    driver.move_to(outbox.PUBLISH_LEASE.total_seconds())
    assert [run.may_have_sealed_copy for run in driver.take().runs] == [True]
