"""A chord of 1,000, 10,000 and 100,000 steps on a real worker, while a job of every second goes on.

Each size has a fresh beat, worker and database. Memory is the most by which beat grows.
"""

import time

import psutil

from benchmarks.counting import waits
from benchmarks.observer import Observer
from celery_tempus import Every, Job
from celery_tempus.model.run import UNFINISHED

SIZES = {"1k": 1_000, "10k": 10_000, "100k": 100_000}
TASKS = """
@app.task(name="part")
def part(number):
    return number

@app.task(name="total")
def total(numbers):
    return sum(numbers)
"""


def run(bench):
    for name in bench.subjects("tempus-postgresql"):
        with bench.cell(name) as record:
            for label, size in SIZES.items():
                with bench.cluster("postgresql") as cluster:
                    figures = _measure(cluster, bench.size(size))
                record(
                    missing=figures.pop("missing"),
                    **{f"{key}_{label}": value for key, value in figures.items()},
                )


def _measure(cluster, size):
    observer = Observer(cluster)
    cluster.write_app(TASKS)
    tempus = cluster.tempus
    tempus.jobs.save(
        Job(name="tick", task="noop", args=["tick"], schedule=Every(seconds=1), starts_at="2020-01-01")
    )
    cluster.worker("-Q", "steps", "-l", "warning", concurrency=4, wait=False)
    beat = psutil.Process(cluster.beat("-l", "warning").pid)
    tempus.submit(_chord(1)).wait(120)
    observer.first("tick")
    before = most = beat.memory_info().rss
    started = time.time()
    workflow = tempus.submit(_chord(size)).id
    while (
        tempus.runs.list(workflow=workflow, state=UNFINISHED, limit=1)
        or tempus.runs.get(workflow).state in UNFINISHED
    ):
        most = max(most, beat.memory_info().rss)
        time.sleep(0.25)
    run = tempus.runs.get(workflow)
    return {
        "step_ms": (run.finished_at.timestamp() - started) / size * 1000,
        "beat_mib": (most - before) / 2**20,
        "tick_s": max(waits(observer.times("tick"), 1, started, time.time()), default=0),
        "missing": int(run.result != sum(range(size))),
    }


def _chord(size):
    parts = [{"task": "part", "args": [number], "queue": "steps"} for number in range(size)]
    return {"chain": [{"group": parts}, {"task": "total", "queue": "steps"}]}
