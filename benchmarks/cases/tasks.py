"""Calls and empty tasks a second, on every queue.

One process makes the calls while the workers are held back. Then they are let go, and their rate is taken
from the first to the last stamp of a task's body.
"""

import time

from benchmarks import postgres
from benchmarks.bench import connect
from benchmarks.counting import faults, spacing
from benchmarks.fleet import QUEUES, fleet_of, repeats

WORKERS = (1, 2, 4)


def one_worker(bench):
    count = bench.size(3_000, least=100)
    for name in bench.subjects(*QUEUES):
        with bench.cell(name) as record:
            for _ in range(repeats(bench, name)):
                with fleet_of(bench, name) as fleet:
                    fleet.get_ready()
                    record(**fleet.run("calls", count), **_drain(fleet, count), count=count)


def bulk(bench):
    """One call, timed until it returns. DBOS has no such call, and Celery's `group` gets a tenth as many."""
    for name in bench.subjects(*(name for name in QUEUES if name not in ("dbos", "celery-database"))):
        count = bench.size(10_000 if name == "celery" else 100_000, least=100)
        with bench.cell(name) as record:
            for _ in range(bench.slow_repeats):
                with fleet_of(bench, name) as fleet:
                    record(**fleet.run("bulk", count), count=count)


def several_workers(bench):
    """Plain Celery shows how much of the curve is the machine's."""
    count = bench.size(3_000, least=100)
    for name in bench.subjects("celery", "tempus-postgresql"):
        with bench.cell(name) as record:
            for workers in WORKERS * bench.slow_repeats:
                with fleet_of(bench, name) as fleet:
                    fleet.get_ready(workers)
                    fleet.run("calls", count)
                    figures = _drain(fleet, count)
                    record(**{f"tasks_per_s_{workers}": figures.pop("tasks_per_s")}, **figures)


def connections(bench):
    """The most that four workers of concurrency eight hold, with beat, from a backlog to a second of rest."""
    count = bench.size(2_000, least=400)
    on_postgresql = (name for name, queue in QUEUES.items() if queue.database == "postgresql")
    for name in bench.subjects(*on_postgresql):
        with (
            bench.cell(name) as record,
            fleet_of(bench, name) as fleet,
            connect(fleet.cluster.database_url) as connection,
        ):
            fleet.get_ready(workers=4, concurrency=8)
            fleet.run("calls", count)
            fleet.go()
            most, busy_at = 0, time.monotonic()
            while time.monotonic() < busy_at + 1:
                time.sleep(0.05)
                most = max(most, postgres.connections(connection))
                if len(fleet.stamps) < count:
                    busy_at = time.monotonic()
            record(connections=most, **faults(fleet.stamps.read(), range(count)))


def _drain(fleet, count):
    fleet.go()
    fleet.stamps.wait_for(count)
    fleet.wait_for_outcomes()
    stamps = fleet.stamps.read()
    return {"tasks_per_s": 1 / spacing(stamps), **faults(stamps, range(count))}
