"""500 jobs of every second, with pruning. After a warm-up, the last third is compared with the first."""

import math
import time
from statistics import median

import psutil

from benchmarks import postgres
from benchmarks.bench import connect
from benchmarks.counting import lateness, percentile
from benchmarks.observer import Observer
from benchmarks.peers import Jobs
from benchmarks.subjects import SUBJECTS

KEEP_RUNS = "10s"
WARM_UP = 30  # Each job keeps its last twenty runs, so pruning starts only after twenty seconds.


def run(bench):
    seconds = min(bench.size(600, least=9), 48) if bench.quick else bench.size(600, least=9)
    for name in bench.subjects("tempus-postgresql"):
        with bench.cell(name, timeout=seconds + 120) as record, bench.cluster("postgresql") as cluster:
            observer = Observer(cluster)
            jobs = Jobs("job", bench.size(500), 1, math.ceil(time.time()) + 5)
            SUBJECTS[name].install(cluster, jobs)
            with connect(cluster.database_url) as connection:
                query = "SELECT name, extract(epoch FROM next_run_at) FROM tempus_jobs"
                firsts = {job: float(first) for job, first in connection.exec_driver_sql(query)}
                beat = cluster.beat("-l", "warning", env={"TEMPUS_KEEP_RUNS": KEEP_RUNS})
                start = max(firsts.values())
                samples = _sample(connection, psutil.Process(beat.pid), start, seconds)
            beat.kill()
            late = [lateness(observer.times(job), first, 1) for job, first in firsts.items()]
            for second in range(seconds):
                of_second = [each[second] for each in late if second < len(each)]
                # A run that never came is at least as late as the time that was left.
                samples[second]["late_ms"] = percentile(of_second or [seconds - second], 0.99) * 1000
            steady = samples[min(WARM_UP, seconds * 2 // 3) :]
            third = len(steady) // 3
            for part, window in (("early", steady[:third]), ("end", steady[-third:])):
                record(**{f"{part}_{key}": median(sample[key] for sample in window) for key in window[0]})
            record(
                worst_late_ms=max(sample["late_ms"] for sample in steady),
                missing=sum(max(seconds - len(each), 0) for each in late),
                # One message too many makes the later ones look a whole second early.
                doubled=sum(max(-math.floor(min(each, default=0) + 0.01), 0) for each in late),
            )


def _sample(connection, beat, start, seconds):
    samples = []
    for second in range(seconds):
        time.sleep(max(start + second + 0.9 - time.time(), 0))  # when that second's runs are out
        samples.append(
            {
                "rss_mb": beat.memory_info().rss / 1e6,
                "connections": postgres.connections(connection),
                "rows": connection.exec_driver_sql("SELECT count(*) FROM tempus_runs").scalar(),
            }
        )
        if second % 30 == 0:
            print(f"    {second} of {seconds} s: {samples[-1]}", flush=True)
    time.sleep(1)
    return samples
