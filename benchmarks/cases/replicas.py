"""Failover among three replicas, the time a change takes to reach beat, and the rescue of a killed worker.

A replica cannot be hit from outside at the very moment it holds a batch or a row lock, so there the app
sends the signal to itself. A change is timed from the start of the call, so its own commit is included.
"""

import random
import signal
import time
from datetime import datetime, timezone

import sqlalchemy as sa

from benchmarks.bench import connect
from benchmarks.counting import waits
from benchmarks.observer import Observer
from celery_tempus import At, Every, Job
from celery_tempus.db.tables import tables_for
from tests.support.waiting import wait_for

EVERY = 0.1
GRID = datetime(2020, 1, 1, tzinfo=timezone.utc)
TRAPS = """
import signal
from celery.signals import before_task_publish
from celery_tempus.engine.jobs import planning

def spring(trap, sig):
    try:
        os.unlink(trap)
    except FileNotFoundError:
        return
    note(trap)
    signal.raise_signal(sig)

@before_task_publish.connect
def die_holding_a_batch(sender, **_):
    if sender == "held":
        spring("kill", signal.SIGKILL)

def plan_and_freeze(*args, plan=planning.plan, **kwargs):
    planned = plan(*args, **kwargs)
    if planned.jobs:
        spring("freeze", signal.SIGSTOP)
    return planned

planning.plan = plan_and_freeze
"""
SLEEPER = """
@app.task(name="sleeper")
def sleeper():
    note("started")
    wait_until_released("never")
"""


def run(bench):
    for subject in bench.subjects("tempus-postgresql", "tempus-mariadb"):
        database = subject.removeprefix("tempus-")
        with bench.cell(subject, timeout=240) as record, bench.cluster(database) as bereaved:
            # Their leases run out, in a store that is otherwise idle, while the rest is measured.
            killed_at = kill_busy_workers(bereaved, bench.repeats)
            for name, backend in (("pubsub", None), ("polling", "off")):
                with bench.cluster(database) as cluster:
                    saves, runs = time_changes(cluster, backend, bench.size(20 if backend is None else 8, 2))
                record(**{f"{name}_save_ms": saves, f"{name}_run_ms": runs})
            with bench.cluster(database) as cluster, connect(cluster.database_url) as connection:
                trio = Trio(cluster, connection)
                for _ in range(bench.repeats):
                    for fault in (trio.kill_leader, trio.stop_leader, trio.kill_holder, trio.freeze_planner):
                        trio.replenish()
                        record(**fault())
            lost = bereaved.wait_for_runs(state="lost", count=bench.repeats, timeout=90)
            record(lost_s=[run.finished_at.timestamp() - killed_at[run.id] for run in lost])


def kill_busy_workers(cluster, count):
    cluster.write_app(SLEEPER)
    cluster.beat()
    killed_at = {}
    for number in range(count):
        worker = cluster.worker(concurrency=1)
        cluster.tempus.jobs.save(Job(name=f"sleeper{number}", task="sleeper"))
        handle = cluster.tempus.jobs.run(f"sleeper{number}")
        wait_for(lambda: len(cluster.ledger("started")) > len(killed_at), "the task to start")
        killed_at[handle.id] = time.time()
        worker.kill()
    return killed_at


def time_changes(cluster, backend, count):
    cluster.write_app(tempus_sync_backend=backend)
    observer, jobs = Observer(cluster), cluster.tempus.jobs
    cluster.beat().wait_for_log("Scheduling from")

    def save(name):
        jobs.save(Job(name=name, task="noop", args=[name], schedule=At(datetime.now(timezone.utc))))

    def timed(change, name):
        time.sleep(random.uniform(0.02, 0.5 if backend == "off" else 0.05))  # Any phase of the poll.
        started = time.time()
        change(name)
        return (observer.first(name, after=started) - started) * 1000

    timed(save, "warm-up")
    names = [f"job{number}" for number in range(count)]
    return [timed(save, name) for name in names], [timed(jobs.run, name) for name in names]


class Trio:
    def __init__(self, cluster, connection):
        self._cluster, self._connection, self._beats = cluster, connection, []
        cluster.write_app(TRAPS)
        self._observer = Observer(cluster)
        self.replenish()
        timing = {"schedule": Every(seconds=EVERY), "starts_at": GRID, "overlap": "allow"}
        cluster.tempus.jobs.save(Job(name="tick", task="noop", args=["tick"], **timing))
        cluster.tempus.jobs.save(Job(name="held", task="held", args=["held"]))

    def replenish(self):
        self._beats = [beat for beat in self._beats if beat.alive]
        self._beats += [self._cluster.beat() for _ in range(3 - len(self._beats))]
        for beat in self._beats:
            beat.wait_for_log("Scheduling from")

    def kill_leader(self):
        started, took = self._depose(signal.SIGKILL)
        return {"kill_delay_s": self._worst_delay(started), "kill_takeover_s": took}

    def stop_leader(self):
        return {"stop_takeover_s": self._depose(signal.SIGTERM)[1]}

    def kill_holder(self):
        sprung = self._spring("kill", lambda: self._cluster.tempus.jobs.run("held"))
        return {"held_batch_s": self._observer.first("held", after=sprung) - sprung}

    def freeze_planner(self):
        sprung = self._spring("freeze")
        self._observer.first("tick", after=sprung + 3 * EVERY)
        delay = self._worst_delay(sprung - EVERY)
        for beat in self._beats:
            beat.thaw()
        return {"frozen_delay_s": delay}

    def _depose(self, sig):
        leader = wait_for(lambda: next(filter(_leads, self._beats), None), "a leader")
        self._observer.first("tick", after=time.time())
        query = sa.select(tables_for("tempus_").leader.c.replica)
        before, started = self._connection.scalar(query), time.time()
        leader.signal(sig)
        while self._connection.scalar(query) in (before, None):
            if time.time() > started + 60:
                raise TimeoutError("No replica took over.")
            time.sleep(0.01)
        took = time.time() - started
        leader.wait()
        return started, took

    def _spring(self, trap, provoke=lambda: None):
        seen = len(self._cluster.ledger(trap))
        (self._cluster.folder / trap).touch()
        provoke()
        return wait_for(lambda: self._cluster.ledger(trap)[seen:], f"a replica to {trap}")[0]["time"]

    def _worst_delay(self, since):
        until = self._observer.first("tick", after=time.time())
        return max(waits(self._observer.times("tick"), EVERY, since, until))


def _leads(beat):
    return beat.log.rfind("This replica leads") > beat.log.rfind("This replica no longer leads")
