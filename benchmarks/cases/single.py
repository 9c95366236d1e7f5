"""One job and nothing else due. It runs five times a second, to give a 99th percentile in twenty."""

import time
from statistics import median

from benchmarks.counting import lateness, percentile
from benchmarks.observer import Observer
from benchmarks.subjects import SUBJECTS
from celery_tempus import Every, Job

EVERY = 0.2
WARM_UP = 2


def run(bench):
    count = bench.size(100, least=10)
    for name in bench.subjects("tempus-postgresql"):
        with bench.cell(name) as record, bench.cluster("postgresql") as cluster:
            observer = Observer(cluster)
            SUBJECTS[name].install(cluster)
            cluster.tempus.jobs.save(Job(name="ready", task="noop", args=["ready"]))
            cluster.tempus.jobs.run("ready")
            SUBJECTS[name].start(cluster)
            observer.first("ready")
            total = WARM_UP + count * bench.slow_repeats
            job = Job(name="one", task="noop", args=["one"], schedule=Every(seconds=EVERY), max_runs=total)
            first = cluster.tempus.jobs.save(job).next_run_at.timestamp()
            time.sleep(first + total * EVERY + 0.5 - time.time())
            times = observer.times("one")
            late = [seconds * 1000 for seconds in lateness(times, first, EVERY)[WARM_UP:]]
            quarter = len(late) // 4
            record(
                p50_ms=median(late),
                p99_ms=percentile(late, 0.99),
                earliest_ms=min(late),
                drift_ms=median(late[-quarter:]) - median(late[:quarter]),
                missing=max(total - len(times), 0),
                doubled=max(len(times) - total, 0),
            )
