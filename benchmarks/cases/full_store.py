"""A million jobs that are not due and two million old runs, against a store with one job of every second."""

import time
from statistics import median

import psutil
import sqlalchemy as sa

from benchmarks.bench import connect
from benchmarks.counting import waits
from benchmarks.observer import Observer
from benchmarks.peers import DAY, Jobs
from benchmarks.subjects import SUBJECTS, TICK, ticker, time_first_firing
from celery_tempus.db.tables import tables_for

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
        with bench.cell(name) as record:
            for state in ("empty", "full") if is_ours else ("full",):
                with bench.cluster(subject.database) as cluster:
                    idle = Jobs("idle", 1 if is_ours else count, DAY, int(time.time()) + DAY // 2)
                    subject.install(cluster, idle, ticker())
                    if state == "full":
                        _fill(cluster.database_url, count) if is_ours else _settle(cluster.broker_server)
                    figures = _measure(bench, subject, cluster, watch=is_ours)
                    record(**{f"{state}_{measure}": value for measure, value in figures.items()})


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


def _measure(bench, subject, cluster, watch):
    observer, starts, beat = Observer(cluster), [], None
    for _ in range(bench.repeats + 1):
        if beat:
            beat.stop()
        beat, seconds = time_first_firing(observer, lambda: subject.start(cluster))
        starts.append(seconds)
    if not watch:
        return {"first_firing_s": starts}
    time.sleep(1)
    process, since = psutil.Process(beat.pid), time.time()
    process.cpu_percent()
    time.sleep(bench.size(10, least=3))
    return {
        "first_firing_s": starts,
        "cpu_percent": process.cpu_percent(),
        "late_ms": median(waits(observer.times(TICK), 1, since, time.time())) * 1000,
        "rss_mb": process.memory_info().rss / 1e6,
    }
