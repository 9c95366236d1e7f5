"""A replica that the test steps by hand, on a cluster's real broker and database."""

import time
from datetime import timedelta

from celery import Celery

from celery_tempus.context import Context
from celery_tempus.scheduler.replica import Replica
from celery_tempus.sources.declarations import Declarations
from tests.support.waiting import wait_for

HOUR = timedelta(hours=1)


class SteppedBeat:
    def __init__(self, cluster, entries, conf, name="shop"):
        self._cluster = cluster
        self.app = Celery(name, broker=cluster.broker_url, set_as_current=False)
        self.app.conf.update(tempus_database_url=cluster.database_url, **conf)
        self._context = Context.of(self.app)
        self.store = self._context.store
        self.replica = Replica(self._context, Declarations(self._context, entries, max_interval=300))

    def work(self):
        """Step until nothing is due."""
        began, clock = time.monotonic(), self.store.clock
        for _ in range(500):
            # Its estimate of the time is low by `drift`, so another client's new run may not be due yet.
            wait_for(lambda: time.monotonic() >= began + clock.drift, "the replica's clock")
            waited = time.monotonic() - began
            if self.replica.step() > 0 and waited >= clock.drift:
                return
        raise AssertionError("The replica never rests.")

    def work_at(self, moment):
        move_to(self._cluster, moment)
        self.store.clock.expire()
        self.work()

    def stop(self):
        self.replica.close()
        self._context.close()
        self.app.close()


def move_to(cluster, moment):
    # Each process estimates the database's time a little low, so go just past the moment.
    cluster.move_clock((moment - cluster.tempus.store.now()).total_seconds() + 0.5)


def move_to_start_of_hour(cluster):
    """So that no cron instant passes while a test is setting up."""
    move_to(cluster, cluster.tempus.store.now().replace(minute=0, second=1) + HOUR)


def next_run_at(cluster, job):
    return cluster.tempus.jobs.get(job).next_run_at


def runs_of(cluster, job, state=None):
    """By instant."""
    return sorted(cluster.tempus.runs.list(job=job, state=state, limit=None), key=lambda run: run.planned_at)


def history(cluster, job):
    return [(run.planned_at, run.state) for run in runs_of(cluster, job)]


def save(cluster, name, schedule, **fields):
    """Save a job and return its first instant."""
    job = {"name": name, "task": "shop.work", "schedule": schedule, **fields}
    return cluster.tempus.jobs.save(job).next_run_at
