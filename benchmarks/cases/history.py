"""An hour of calls at full rate, with pruning, in a thirtieth of the time.

One caller keeps one worker busy. The hour takes two minutes, a retention of five minutes becomes ten seconds,
and autovacuum wakes every two seconds, not every minute. So the tables turn over as often as in the real
hour, but hold a thirtieth of its rows. Beat's own pauses between its passes are not shortened.
"""

import time
from contextlib import contextmanager

from benchmarks import postgres
from benchmarks.bench import connect
from benchmarks.counting import faults, spacing
from benchmarks.fleet import fleet_of

SECONDS, KEEP, NAP = 120, 10, 2
ROWS = """
SELECT count(*), coalesce(extract(epoch FROM timezone('UTC', now()) - min(created_at)), 0) FROM tempus_runs
"""


def run(bench):
    seconds = bench.size(SECONDS, least=9)
    for name in bench.subjects("tempus-postgresql"):
        with (
            bench.cell(name, timeout=seconds + 180) as record,
            fleet_of(bench, name, TEMPUS_KEEP_RUNS=f"{KEEP}s") as fleet,
            connect(fleet.cluster.database_url) as connection,
            _eager_autovacuum(connection),
        ):
            server = fleet.cluster.database_server
            fleet.get_ready()
            fleet.go()
            flood = fleet.spawn("flood", seconds)
            fleet.stamps.wait_for(1)
            cpu, log = postgres.cpu_seconds(server), postgres.log_bytes(connection)
            samples = _sample(connection, seconds)
            count = flood()["calls"]
            fleet.stamps.wait_for(count)
            fleet.wait_for_outcomes()
            stamps = fleet.stamps.read()
            record(
                **{key: [sample[key] for sample in samples] for key in samples[0]},
                runs_per_s=1 / spacing(stamps),
                database_cpu_ms=(postgres.cpu_seconds(server) - cpu) / count * 1000,
                log_bytes=(postgres.log_bytes(connection) - log) / count,
                run_bytes=_bytes_of_a_run(fleet, connection),
                keep_s=KEEP,
                **faults(stamps, range(count)),
            )


@contextmanager
def _eager_autovacuum(connection):
    def alter(change):
        connection.exec_driver_sql(f"ALTER SYSTEM {change}")
        connection.exec_driver_sql("SELECT pg_reload_conf()")

    alter(f"SET autovacuum_naptime = {NAP}")
    try:
        yield
    finally:
        alter("RESET autovacuum_naptime")


def _sample(connection, seconds):
    samples, start = [], time.monotonic()
    for second in range(1, seconds + 1):
        time.sleep(max(start + second - time.monotonic(), 0))
        rows, age = connection.exec_driver_sql(ROWS).one()
        tables, indexes = postgres.sizes(connection)
        samples.append(
            {"rows": rows, "oldest_s": float(age), "table_mb": tables / 1e6, "index_mb": indexes / 1e6}
        )
    return samples


def _bytes_of_a_run(fleet, connection):
    """With its index entries, and without the room that deleted rows have left."""
    for process in fleet.cluster.processes:
        process.kill()
    connection.exec_driver_sql("VACUUM FULL tempus_runs")
    query = "SELECT pg_total_relation_size('tempus_runs') / count(*) FROM tempus_runs"
    return connection.exec_driver_sql(query).scalar()
