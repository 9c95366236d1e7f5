"""A chord of 1,000, 10,000 and 100,000 steps on a real worker, while a job of every second goes on.

Each size has a fresh beat, worker and database. Memory is the most by which beat and the worker's
processes grow together.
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
        with bench.cell(name, timeout=1800) as record:
            for label, size in SIZES.items():
                with bench.cluster("postgresql") as cluster:
                    figures = _measure(cluster, bench.size(size, least=3))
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
    worker = cluster.worker("-Q", "steps", "-l", "warning", concurrency=4, wait=False)
    beat = cluster.beat("-l", "warning")
    tempus.submit(_chord(2)).wait(120)
    observer.first("tick")
    processes = [psutil.Process(pid) for pid in (beat.pid, worker.pid, *worker.children())]
    before = most = _memory(processes)
    started = time.time()
    workflow = tempus.submit(_chord(size)).id
    while (
        tempus.runs.list(workflow=workflow, state=UNFINISHED, limit=1)
        or tempus.runs.get(workflow).state in UNFINISHED
    ):
        most = max(most, _memory(processes))
        time.sleep(0.25)
    run = tempus.runs.get(workflow)
    return {
        "steps": size,
        "step_ms": (run.finished_at.timestamp() - started) / size * 1000,
        "growth_mb": (most - before) / 1e6,
        "tick_s": max(waits(observer.times("tick"), 1, started, time.time()), default=0),
        "missing": int(run.result != sum(range(size - 1))),
    }


def _memory(processes):
    return sum(process.memory_info().rss for process in processes)


def _chord(size):
    """The join is one of the steps, of which a workflow may have 100,000."""
    parts = [{"task": "part", "args": [number], "queue": "steps"} for number in range(size - 1)]
    return {"chain": [{"group": parts}, {"task": "total", "queue": "steps"}]}
