"""Starts one task queue's workers and callers, and beat where the queue is Tempus."""

import json
from contextlib import contextmanager
from typing import NamedTuple

import sqlalchemy as sa

from benchmarks.bench import connect
from benchmarks.queues.stamps import READY, START, Stamps
from benchmarks.subjects import wait_for_replicas
from tests.support.waiting import wait_for

CONCURRENCY = 4
FOREVER = 86_400  # The cell's timeout comes first.


class Queue(NamedTuple):
    module: str
    database: str | None
    is_slow: bool = False


QUEUES = {
    "celery": Queue("celery_app", None),
    "tempus-postgresql": Queue("tempus_app", "postgresql"),
    "dbos": Queue("dbos_app", "postgresql"),
    "pgqueuer": Queue("pgqueuer_app", "postgresql"),
    "procrastinate": Queue("procrastinate_app", "postgresql", is_slow=True),
    "celery-database": Queue("celery_app", "postgresql", is_slow=True),
    "tempus-sqlite": Queue("tempus_app", "sqlite", is_slow=True),
    "tempus-mariadb": Queue("tempus_app", "mariadb", is_slow=True),
}


def repeats(bench, name):
    return bench.slow_repeats if QUEUES[name].is_slow else bench.repeats


@contextmanager
def fleet_of(bench, name, **env):
    with bench.cluster(QUEUES[name].database) as cluster:
        fleet = Fleet(cluster, name, env)
        fleet.run("prepare")
        yield fleet


class Fleet:
    def __init__(self, cluster, name, env):
        self.cluster, self.stamps = cluster, Stamps(cluster.folder)
        self._module, self._is_ours = QUEUES[name].module, name.startswith("tempus")
        urls = {"BENCH_DATABASE_URL": cluster.database_url, "BENCH_BROKER_URL": cluster.broker_url}
        self._env = {"BENCH_SUBJECT": name, **urls, **env}

    def spawn(self, action, *numbers):
        """Start an action of `benchmarks.queues`. Returns a function that waits for its figures."""
        output = self.cluster.folder / f"{action}{len(self.cluster.processes)}.json"
        process = self._spawn(action, *numbers, stdout_path=output)

        def figures():
            if process.wait(FOREVER) != 0:
                raise RuntimeError(f"{process.name} exited with {process.returncode}.")
            return json.loads(output.read_text())

        return figures

    def run(self, action, *numbers):
        return self.spawn(action, *numbers)()

    def get_ready(self, workers=1, concurrency=CONCURRENCY):
        """Start the processes. The workers take no task until `go`."""
        started = [self._spawn("work", concurrency) for _ in range(workers)]
        if self._is_ours:
            self.cluster.beat("-l", "warning", app=f"benchmarks.queues.{self._module}", env=self._env)
            wait_for_replicas(self.cluster, 1)
        for worker in started:
            worker.wait_for_log(READY, FOREVER)

    def go(self):
        (self.cluster.folder / START).touch()

    def wait_for_outcomes(self):
        """A rate counts only if every run of ours is then stored as a success."""
        if self._is_ours:
            query = sa.text("SELECT count(*) FROM tempus_runs WHERE state <> 'succeeded'")
            with connect(self.cluster.database_url) as connection:
                wait_for(lambda: not connection.scalar(query), "every run to have succeeded")

    def _spawn(self, action, *numbers, **options):
        command = ("-m", "benchmarks.queues", self._module, action, *numbers)
        return self.cluster.spawn(action, *command, env=self._env, **options)
