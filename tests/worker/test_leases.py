import os
import signal
from datetime import timedelta

import psutil

from tests.support import family
from tests.support.waiting import wait_for

LEASE = timedelta(seconds=3)
SOURCE = """
    import ctypes

    @app.task(name="hold")
    def hold(name):
        note("start")
        wait_until_released(name)
        note("end")
        return name

    @app.task(name="hog")
    def hog():
        note("start")
        # PyDLL keeps the GIL, and opening a pipe blocks until the test opens its other end.
        while ctypes.PyDLL(None).open(b"pipe", os.O_RDONLY) < 0:
            pass
"""


def start(cluster, task, *args, queue="celery"):
    run_id = cluster.tempus.submit(cluster.app.signature(task, args, queue=queue)).id
    wait_for(lambda: run_id in [entry["task_id"] for entry in cluster.ledger("start")], f"a start on {queue}")
    return run_id


def state(cluster, run_id):
    return cluster.tempus.runs.get(run_id).state


def test_only_a_killed_or_frozen_worker_is_taken_for_dead(make_cluster, cleanup):
    # On SQLite, a thread that is stopped in the middle of a write would hold the file's only lock.
    cluster = make_cluster(database="postgresql")
    cluster.write_app(SOURCE, tempus_worker_lease=LEASE)
    os.mkfifo(cluster.folder / "pipe")
    pools = {"threads": "threads", "solo": "solo", "gevent": "gevent", "stopping": "prefork"}
    pools |= {"killed": "threads", "frozen": "solo"}
    beat = cluster.beat()
    workers = {
        name: cluster.worker("-Q", name, pool=pool, concurrency=1, wait=False) for name, pool in pools.items()
    }
    for worker in workers.values():
        worker.wait_for_log(" ready.")
    runs = {name: start(cluster, "hog", queue=name) for name in workers}
    keepers = {name: psutil.Process(*workers[name].children()) for name in ("threads", "killed")}

    workers["stopping"].signal(signal.SIGTERM)
    os.killpg(workers["threads"].pid, signal.SIGTERM)  # as systemd does, so the keeper gets it too
    workers["killed"].signal(signal.SIGKILL)  # these two leave the keeper running
    workers["frozen"].signal(signal.SIGSTOP)
    struck_at = cluster.tempus.store.now()

    cluster.wait_for_runs(state="lost", count=2)
    wait_for(lambda: cluster.tempus.store.now() > struck_at + 2 * LEASE, "a second lease to pass")
    assert {name: state(cluster, run_id) for name, run_id in runs.items()} == {
        name: "lost" if name in ("killed", "frozen") else "running" for name in runs
    }
    assert not family.is_live(keepers["killed"])

    cleanup.callback(os.close, os.open(cluster.folder / "pipe", os.O_RDWR))
    workers["frozen"].thaw()
    succeeded = cluster.wait_for_runs(state="succeeded", count=len(runs) - 1)
    assert {run.id for run in succeeded} == set(runs.values()) - {runs["killed"]}
    assert len(cluster.ledger("start")) == len(runs)
    assert beat.log.count("lost its worker") == 2
    assert [workers[name].wait() for name in ("stopping", "threads")] == [0, 0]
    wait_for(lambda: not family.is_live(keepers["threads"]), "the keeper to end with its worker")


def test_a_database_outage_loses_no_run_and_no_outcome(make_cluster):
    cluster = make_cluster(database="postgresql", private=True)
    lease = timedelta(seconds=4)
    cluster.write_app(SOURCE, tempus_worker_lease=lease)
    beat, worker = cluster.beat(), cluster.worker()
    short, long = start(cluster, "hold", "short"), start(cluster, "hold", "long")
    clock = cluster.tempus.store.clock

    cluster.database_server.stop()
    down_at = clock.now()
    cluster.release("short")
    wait_for(lambda: cluster.ledger("end") and clock.now() > down_at + lease, "the lease to lapse")
    worker.freeze()  # so that beat is back first, and finds the lease lapsed
    up_at = clock.now()
    cluster.database_server.start()
    beat.wait_for_log("database is back")
    worker.thaw()

    [ended] = cluster.wait_for_runs(state="succeeded")
    assert (ended.id, ended.result, ended.attempt) == (short, "short", 1)
    assert ended.finished_at < up_at
    back_at = clock.now()
    wait_for(lambda: clock.now() > back_at + lease, "rescue to have had its turn")
    assert state(cluster, long) == "running"
    cluster.release("long")
    cluster.wait_for_runs(state="succeeded", count=2)
    assert "lost its worker" not in beat.log
    assert len(cluster.ledger("start")) == 2
