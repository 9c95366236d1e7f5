"""Progress, logs and histograms from real workers, on every pool."""

import pytest

from celery_tempus import Job
from celery_tempus.model.progress import Progress
from celery_tempus.monitoring.metrics import Metrics
from tests.deployment.asking import samples
from tests.support.waiting import wait_for

SOURCE = """
import logging, signal
from celery.utils.log import get_task_logger

@app.task(name="count")
def count(name):
    for number in range(1, 301):
        (get_task_logger("shop") if number % 2 else logging.getLogger("shop")).info("%s %d", name, number)
        report_progress(number, 300, name)
        time.sleep(0.001)
    print(f"{name} printed")
    wait_until_released(name)

@app.task(name="compute")
def compute():
    while not os.path.exists("released/compute"):  # never yields
        report_progress(7)

@app.task(name="crash")
def crash():
    logging.warning("loading")
    logging.warning("the last words")
    report_progress(1)
    os.kill(os.getpid(), signal.SIGKILL)

@app.task(name="hang")
def hang():
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    for number in range(50):
        logging.warning("line %d", number)
    time.sleep(60)

@app.task(name="flood")
def flood():
    note("started")
    wait_until_released("flood")
    for number in range(2000):
        report_progress(number)
        logging.info("line %d", number)
        time.sleep(0.0005)

@app.task(name="plain")
def plain():
    note("plain")
"""


def run(cluster, name, task=None, **fields):
    cluster.tempus.jobs.save(Job(name=name, task=task or name, **fields))
    return cluster.tempus.jobs.run(name)


def said(cluster, handle):
    return [line.split(" ", 2)[2] for line in cluster.tempus.runs.logs(handle.id)]


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent", "solo"])
def test_they_show_while_it_runs_and_those_of_two_runs_do_not_mix(make_cluster, start_beat, pool):
    cluster = make_cluster(database="postgresql")
    cluster.write_app(SOURCE)
    worker, runs = cluster.worker(pool=pool), cluster.tempus.runs
    names = ["ana"] if pool == "solo" else ["ana", "bob"]
    handles = {name: run(cluster, name, "count", args=[name], logs=True) for name in names}
    beat = start_beat(on=cluster)
    for name, handle in handles.items():
        expected = [*(f"{name} {number}" for number in range(1, 301)), f"{name} printed"][-200:]
        wait_for(lambda: said(cluster, handle) == expected, "its lines")  # noqa: B023
        assert (runs.get(handle.id).state, runs.get(handle.id).progress) == (
            "running",
            Progress(300, 300, name),
        )
    for name, handle in handles.items():
        cluster.release(name)
        handle.wait(30)

    computing = run(cluster, "compute")
    beat.work()
    wait_for(lambda: runs.get(computing.id).progress == Progress(7), "the progress of a task that computes")
    cluster.release("compute")
    computing.wait(30)

    worker.stop()
    seen = samples(Metrics(cluster.tempus.store, "me").page()[1])
    for histogram in ("duration", "lateness"):
        counts = [seen[f"tempus_run_{histogram}_seconds_count", task] for task in ("count", "compute")]
        assert counts == [len(names), 1]
    assert seen["tempus_run_duration_seconds_bucket", "0.25", "count"] == 0


def test_a_killed_process_leaves_its_log(cluster, start_beat):
    cluster.write_app(SOURCE)
    cluster.worker()
    crashing, hanging = run(cluster, "crash"), run(cluster, "hang", timeout=1)
    start_beat()
    cluster.wait_for_runs("crash", "lost")
    assert said(cluster, crashing) == ["loading", "the last words"]
    cluster.wait_for_runs("hang", "timeout")
    assert said(cluster, hanging) == [f"line {number}" for number in range(50)]


def test_a_frozen_database_holds_no_task_that_reports(make_cluster, start_beat):
    cluster = make_cluster(database="postgresql", private=True)
    cluster.write_app(SOURCE)
    cluster.worker(concurrency=1)
    flooding = run(cluster, "flood", logs=True)
    start_beat(on=cluster)
    wait_for(lambda: cluster.ledger("started"))

    cluster.database_server.freeze()
    try:
        cluster.release("flood")
        cluster.app.send_task("plain")
        wait_for(lambda: cluster.ledger("plain"), "the only pool process to be free")
    finally:
        cluster.database_server.thaw()

    [done] = cluster.wait_for_runs("flood", "succeeded")
    wait_for(lambda: said(cluster, flooding)[-1:] == ["line 1999"])
    assert cluster.tempus.runs.get(done.id).progress == Progress(1999)
