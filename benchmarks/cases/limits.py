"""Limits on a real beat and worker: a long line, many keys, and a rate that is used up."""

import time

import psutil

from tests.support.waiting import wait_for

TASKS = """
@app.task(name="keyed", limits=[Limit("keyed", per="key", concurrency=1)])
def keyed(key, waits_for=None):
    note("start", key=key)
    if waits_for:
        wait_until_released(waits_for)

@app.task(name="paced", limits=[Limit("paced", rate="100/s")])
def paced():
    note("paced")
"""
IDLE_FOR = 5


def run(bench):
    for name in bench.subjects("tempus-postgresql"):
        with bench.cell(name, timeout=900) as record, bench.cluster("postgresql") as cluster:
            cluster.write_app(TASKS)
            beat = cluster.beat("-l", "warning")
            cluster.worker("-l", "warning", pool="threads", concurrency=8, wait=False)
            wait_for(cluster.tempus.limits.list, "the limits to be declared", timeout=120)
            count = bench.size(10_000, least=20)
            for measure, keys in (("ten_keys_run_ms", 10), ("many_keys_run_ms", count)):
                calls = [("keyed", [f"{measure}{number % keys}"]) for number in range(count)]
                times = _drain(cluster, "keyed", calls, "start")
                record(**{measure: (times[-1] - times[0]) / count * 1000})
            times = _drain(cluster, "paced", [("paced", [])] * bench.size(2000, least=400), "paced")
            record(starts_per_s=(len(times) - 200) / (times[-1] - times[199]))  # after the first burst
            _behind_a_long_line(bench, cluster, psutil.Process(beat.pid), record)


def _line_up(cluster, limit, calls):
    tempus = cluster.tempus
    for first in range(0, len(calls), 5000):
        tempus.submit_many([cluster.app.signature(*call) for call in calls[first : first + 5000]])

    def is_in_line():
        time.sleep(0.5)
        return tempus.limits.get(limit).waiting >= len(calls)

    wait_for(is_in_line, "the runs to be in line", timeout=1200)


def _drain(cluster, limit, calls, event):
    """Hold the runs back until all are in line, and return the times at which they then start."""
    limits, before = cluster.tempus.limits, len(cluster.ledger(event))
    limits.set(limit, concurrency=0)
    _line_up(cluster, limit, calls)
    limits.reset(limit)

    def have_started():
        time.sleep(2)  # reading the ledger takes time from what is measured
        return len(cluster.ledger(event)) >= before + len(calls)

    wait_for(have_started, "the line to drain", timeout=1200)
    return sorted(entry["time"] for entry in cluster.ledger(event)[before:])


def _behind_a_long_line(bench, cluster, beat, record):
    def start_of(key, *more):
        asked = time.time()
        handle = cluster.tempus.submit(cluster.app.signature("keyed", [key, *more]))
        return (wait_for(lambda: cluster.tempus.runs.get(handle.id).started_at).timestamp() - asked) * 1000

    start_of("busy", "never")
    waiting = bench.size(100_000)
    _line_up(cluster, "keyed", [("keyed", ["busy"])] * waiting)
    time.sleep(2)
    used = sum(beat.cpu_times()[:2])
    time.sleep(IDLE_FOR)
    record(idle_cpu_percent=(sum(beat.cpu_times()[:2]) - used) / IDLE_FOR * 100)
    record(other_key_ms=[start_of(f"other{number}") for number in range(20)], waiting=waiting)
