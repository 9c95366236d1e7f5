"""How fast a beat with nothing else to do deletes 300,000 runs of jobs that are past their time."""

import time

from benchmarks.bench import connect
from benchmarks.filling import fill
from tests.support.waiting import wait_for

WINDOW = 10


def run(bench):
    runs = bench.size(300_000, least=30_000)
    for name in bench.subjects("tempus-postgresql"):
        with bench.cell(name) as record, bench.cluster("postgresql") as cluster:
            cluster.write_app()
            fill(cluster.tempus, cluster.database_url, 100, runs)
            cluster.beat("-l", "warning", env={"TEMPUS_KEEP_RUNS": "1s"})
            with connect(cluster.database_url) as connection:
                record(pruned_per_s=_rate(connection, runs))


def _rate(connection, runs):
    def rows():
        time.sleep(0.25)  # Counting takes time from what is measured.
        return connection.exec_driver_sql("SELECT count(*) FROM tempus_runs").scalar()

    wait_for(lambda: rows() < runs, "pruning to begin", timeout=60)
    first = rows()
    started = time.monotonic()
    # Each job keeps its last runs, and dead letters stay, so the table never empties.
    while True:
        left, seconds = rows(), time.monotonic() - started
        if left < runs / 5 or seconds > WINDOW:
            return (first - left) / seconds
