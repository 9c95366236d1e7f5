"""A million jobs that are not due and two million old runs, against a store with one job of every second.

The full store is then watched under a beat that has every extra installed, with that job and without it.
"""

import time
from statistics import median

import psutil
import sqlalchemy as sa

from benchmarks.bench import connect
from benchmarks.counting import waits
from benchmarks.observer import Observer
from benchmarks.peers import DAY, Jobs
from benchmarks.subjects import SUBJECTS, TICK, python_with_extras, ticker, time_first_firing
from celery_tempus.db.tables import tables_for

SETTLE = 1
COMES_TO_REST = 15  # seconds after its last run
COPY_JOBS = """
INSERT INTO tempus_jobs (name, next_run_at, {columns})
SELECT 'job' || lpad(n::text, 7, '0'), next_run_at + n % 36000 * interval '1 second', {columns}
FROM tempus_jobs, generate_series(1, :count) n WHERE name = 'idle0'
"""
ADD_RUNS = """
INSERT INTO tempus_runs (id, job, task, call_json, state, triggered_by, attempt, queue,
                         instant, created_at, planned_at, due_at, sent_at, started_at, finished_at)
SELECT md5(n::text)::uuid::text, 'job' || lpad((n % :count + 1)::text, 7, '0'), task, call_json,
       'succeeded', 'schedule', 1, 'celery', at, at, at, at, at, at, at
FROM tempus_jobs, generate_series(1, 2 * :count) n,
     LATERAL (SELECT timezone('UTC', now()) - interval '3 days' + interval '1 day' * n / :count AS at) moment
WHERE name = 'idle0'
"""


def run(bench):
    count = bench.size(1_000_000)
    for name in bench.subjects("tempus-postgresql", "redbeat"):
        subject, is_ours = SUBJECTS[name], name != "redbeat"
        with bench.cell(name, timeout=300) as record:
            for state in ("empty", "full") if is_ours else ("full",):
                with bench.cluster(subject.database) as cluster:
                    idle = Jobs("idle", 1 if is_ours else count, DAY, int(time.time()) + DAY // 2)
                    subject.install(cluster, idle, ticker())
                    if state == "full":
                        _fill(cluster.database_url, count) if is_ours else _settle(cluster.broker_server)
                    observer = Observer(cluster)
                    figures = _measure(bench, subject, cluster, observer, watch=is_ours)
                    record(**{f"{state}_{measure}": value for measure, value in figures.items()})
                    if state == "full" and is_ours:
                        record(**_with_extras(bench, subject, cluster, observer), count=count)


def _fill(url, count):
    tables = tables_for("tempus_")
    columns = ", ".join(column.name for column in tables.jobs.c if column.name not in ("name", "next_run_at"))
    indexes = [*tables.jobs.indexes, *tables.runs.indexes]
    with connect(url) as connection:
        connection.exec_driver_sql("SET maintenance_work_mem = '256MB'")
        for index in indexes:  # Building them afterwards is several times quicker.
            index.drop(connection)
        connection.execute(sa.text(COPY_JOBS.format(columns=columns)), {"count": count})
        connection.execute(sa.text(ADD_RUNS), {"count": count})
        for index in indexes:
            index.create(connection)
        # Otherwise the server would do both during the measurement.
        connection.exec_driver_sql("VACUUM ANALYZE")
        connection.exec_driver_sql("CHECKPOINT")


def _settle(redis):
    with redis.client() as client:
        while client.info("persistence")["aof_rewrite_in_progress"]:
            time.sleep(0.1)


def _measure(bench, subject, cluster, observer, watch):
    starts, beat = [], None
    for _ in range(bench.repeats + 1):
        if beat:
            beat.stop()
        beat, seconds = time_first_firing(observer, lambda: subject.start(cluster))
        starts.append(seconds)
    if not watch:
        return {"first_firing_s": starts}
    since = time.time() + SETTLE
    cpu, memory = _watch(bench, beat)
    late = median(waits(observer.times(TICK), 1, since, time.time()))
    beat.stop()
    return {"first_firing_s": starts, "cpu_percent": cpu, "late_ms": late * 1000, "rss_mb": memory}


def _with_extras(bench, subject, cluster, observer):
    beat, _ = time_first_firing(observer, lambda: subject.start(cluster, python_with_extras()))
    ticking, _ = _watch(bench, beat)
    cluster.tempus.jobs.pause(TICK)
    time.sleep(bench.size(COMES_TO_REST, least=1))
    idle, memory = _watch(bench, beat, 30)
    return {"extras_cpu_percent": ticking, "extras_idle_cpu_percent": idle, "extras_rss_mb": memory}


def _watch(bench, beat, seconds=10):
    """Its share of a core, and its megabytes."""
    time.sleep(SETTLE)
    process = psutil.Process(beat.pid)
    process.cpu_percent()
    time.sleep(bench.size(seconds, least=3))
    return process.cpu_percent(), process.memory_info().rss / 1e6
