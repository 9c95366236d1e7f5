import threading
from contextlib import contextmanager

import pytest

from celery_tempus import Job
from tests.support.messages import publish_again
from tests.support.waiting import wait_for

TASKS = """
from celery import signals

class Watched(app.Task):
    def before_start(self, *args):
        note("before_start")

@app.task(name="charge", base=Watched, track_started=True)
def charge():
    note("body")
    wait_until_released("charge")
    raise ValueError("card declined")

@app.task(name="on_error")
def on_error(request, error, traceback):
    note("errback")

@app.task(name="marker")
def marker():
    note("marker")

@signals.task_prerun.connect
def prerun(task, **_):
    note("prerun", task=task.name)
"""


@contextmanager
def task_events(app):
    events, is_listening = [], threading.Event()
    with app.connection_for_read() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": events.append})
        receiver.on_consume_ready = lambda *args, **kwargs: is_listening.set()
        thread = threading.Thread(target=receiver.capture, kwargs={"wakeup": False})
        thread.start()
        assert is_listening.wait(30)
        try:
            yield events
        finally:
            receiver.should_stop = True
            thread.join()


@pytest.mark.parametrize(
    ("broker", "pool"),
    [("redis", "prefork"), ("rabbitmq", "prefork"), ("redis", "threads"), ("redis", "gevent")],
)
def test_a_message_delivered_many_times_runs_once_and_its_copies_leave_no_trace(
    make_cluster, redis_server, broker, pool
):
    cluster = make_cluster(broker)
    cluster.write_app(TASKS, result_backend=redis_server.url)
    errback = {"task": "on_error", "args": [], "kwargs": {}, "options": {}}
    cluster.tempus.jobs.save(Job(name="charge", task="charge", options={"link_error": errback}))
    beat = cluster.beat()
    handle = cluster.tempus.jobs.run("charge")
    cluster.wait_for_runs("charge", "sent")
    beat.stop()
    [message] = cluster.messages()

    with task_events(cluster.app) as events:
        workers = [cluster.worker("-E", pool=pool) for _ in range(2)]
        publish_again(cluster, message, times=6)
        wait_for(lambda: cluster.ledger("body"))
        cluster.release("charge")
        wait_for(lambda: any(event["type"] == "task-failed" for event in events), "the failure's event")

        def dropped():
            return sum(worker.log.count("Dropped a message") for worker in workers)

        before = dropped()
        publish_again(cluster, message)
        wait_for(lambda: dropped() > before, "the late copy to be dropped")
        marker = cluster.app.send_task("marker")
        wait_for(lambda: any(e.get("uuid") == marker.id and e["type"] == "task-succeeded" for e in events))

    once = [line["event"] for line in cluster.ledger() if "marker" not in (line["event"], line.get("task"))]
    assert once == ["prerun", "before_start", "body", "errback"]
    assert [e["type"] for e in events if e.get("uuid") == handle.id] == [
        "task-received",
        "task-started",
        "task-failed",
    ]
    assert cluster.app.AsyncResult(handle.id).state == "FAILURE"
    run = cluster.tempus.runs.get(handle.id)
    assert (run.state, len(run.attempts)) == ("failed", 1)
