"""Many jobs due at one instant, with a job of every second beside them.

The peers' crons can fall due only on a whole minute. To spare that wait, every scheduler gets jobs with an
interval of one day whose last run was a day before the chosen second. Beat is already firing by then.
"""

import math
import time

import psutil

from benchmarks.counting import longest_overrun, tally, waits
from benchmarks.observer import Observer
from benchmarks.peers import DAY, Jobs
from benchmarks.subjects import SUBJECTS, TICK, ticker, wait_for_replicas
from celery_tempus.engine.cluster import queues

SETTLED = 0.5  # how long before the burst beat must have fired
WATCH_FOR_DOUBLES = 0.5
FLOOR = """
import time
from shop import app
with app.producer_or_acquire() as producer:
    app.send_task("noop", ["warm-up"], producer=producer)
    print(time.time())
    with producer.batch():
        for number in range({count}):
            app.send_task("noop", [f"job{{number}}"], producer=producer)
"""

_leads = {}  # where the guess at the time to set up proved too short


def thousand(bench):
    _compare(bench, bench.size(1_000), "floor", *(name for name in SUBJECTS if SUBJECTS[name].replicas == 1))


def ten_thousand(bench):
    _compare(bench, bench.size(10_000), "floor", *SUBJECTS)


def hundred_thousand(bench):
    _compare(bench, bench.size(100_000), "tempus-postgresql", is_long=True)


def _compare(bench, count, *names, is_long=False):
    for name in bench.subjects(*names):
        is_slow = is_long or (name in SUBJECTS and SUBJECTS[name].is_slow)
        with bench.cell(name, timeout=240) as record:
            for _ in range(bench.slow_repeats if is_slow else bench.repeats):
                figures = _floor(bench, count) if name == "floor" else _burst(bench, name, count)
                record(**figures, count=count)
                if figures["missing"]:
                    break


def _floor(bench, count):
    with bench.cluster() as cluster:
        cluster.write_app(tempus=False)
        observer = Observer(cluster)
        instant = float(cluster.python(FLOOR.format(count=count)))
        observer.first(f"job{count - 1}")
        return tally(observer.arrivals(), Jobs("job", count, DAY, instant).names, instant, time.time())


def _burst(bench, name, count):
    subject = SUBJECTS[name]
    lead = _leads.get((name, count), subject.setup_s + subject.setup_per_job_s * count)
    for _ in range(4):
        with bench.cluster(subject.database) as cluster:
            observer = Observer(cluster)
            started = time.time()
            jobs = Jobs("job", count, DAY, math.ceil(started + lead))
            subject.install(cluster, jobs, ticker())
            if name == "tempus-tracked":
                cluster.tempus.store.write(queues.note_consumers, ["celery"])  # as a worker does at its start
            beat, *others = (subject.start(cluster) for _ in range(subject.replicas))
            beat.wait_until(observer.arrivals, "its first firing", timeout=120)
            if others:
                wait_for_replicas(cluster, subject.replicas)
            if time.time() < jobs.due - SETTLED:
                is_ours = subject.module == "tempus"
                cutoff = max(20, count / 500) if is_ours else bench.cutoff
                return _watch(observer, beat, jobs, jobs.due + cutoff, keeps_a_grid=is_ours)
            lead = _leads[name, count] = (time.time() - started) * 1.25 + SETTLED
            print(f"    not ready in time; again, with {lead:.1f} s to set up", flush=True)
    raise TimeoutError(f"{name} was never ready before its burst.")


def _watch(observer, beat, jobs, deadline, keeps_a_grid):
    process, peak = psutil.Process(beat.pid), 0
    while len(observer.arrivals()) <= jobs.count and time.time() < deadline:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.1)
    time.sleep(WATCH_FOR_DOUBLES)
    end, ticks = time.time(), observer.times(TICK)
    late = max(waits(ticks, 1, jobs.due, end)) if keeps_a_grid else longest_overrun(ticks, 1, jobs.due, end)
    figures = tally(observer.arrivals(), jobs.names, jobs.due, deadline)
    return {**figures, "frequent_late_s": late, "peak_mb": peak / 1e6}
