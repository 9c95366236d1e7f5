"""A queue's process: `python -m benchmarks.queues MODULE ACTION NUMBER...` prints what it has measured."""

import json
import os
import sys
import time
from importlib import import_module

from benchmarks.counting import faults, spacing
from benchmarks.queues.stamps import Stamps

WARM_UP = 20
BACKLOG = 1000
SETTLE = 0.2  # for the last outcomes to be written, and for a task that comes twice


def prepare(queue):
    queue.prepare()


def work(queue, concurrency):
    queue.work(concurrency)


def calls(queue, count):
    queue.call(range(WARM_UP))
    return {"calls_per_s": (count - WARM_UP) / _seconds(queue.call, range(WARM_UP, count))}


def bulk(queue, count):
    queue.call_in_bulk(range(WARM_UP))
    return {"calls_per_s": count / _seconds(queue.call_in_bulk, range(count))}


def steps(queue, hops, width, rounds):
    """Each shape that the queue has, first small to warm the worker up."""
    figures = {"missing": [], "doubled": []}
    for shape, measure, size in (
        ("relay", "relay_ms", hops),
        ("chain", "chain_ms", hops),
        ("fan_out", "fan_out_s", width),
    ):
        if start := getattr(queue, shape, None):
            time_it = _time_fan_out if shape == "fan_out" else _time_hops
            time_it(start, WARM_UP)
            for _ in range(rounds):
                figure, found = time_it(start, size)
                for key, value in {measure: figure, **found}.items():
                    figures.setdefault(key, []).append(value)
    return figures


def flood(queue, seconds):
    """Call as fast as the worker follows."""
    stamps, made, end = Stamps(), 0, time.monotonic() + seconds
    while time.monotonic() < end:
        stamps_behind = made - len(stamps)
        if stamps_behind < BACKLOG:
            queue.call(range(made, made + 100))
            made += 100
        else:
            time.sleep(0.01)
    return {"calls": made}


def _seconds(function, numbers):
    started = time.perf_counter()
    function(numbers)
    return time.perf_counter() - started


def _time_hops(start, count):
    _, made = _follow(start, count, count)
    return spacing(made) * 1000, faults(made, range(count))


def _time_fan_out(start, count):
    started, made = _follow(start, count, 1)
    return made[0][0] - started, faults(made, [sum(range(count))])


def _follow(start, count, expected):
    stamps, started = Stamps(), time.time()
    start(count)
    stamps.wait_for(expected)
    time.sleep(SETTLE)
    return started, stamps.read()


ACTIONS = {action.__name__: action for action in (prepare, work, calls, bulk, steps, flood)}

if __name__ == "__main__":
    module, action, *numbers = sys.argv[1:]
    figures = ACTIONS[action](import_module(f"benchmarks.queues.{module}"), *map(int, numbers))
    print(json.dumps(figures), flush=True)
    os._exit(0)  # Some clients leave threads or pools that would delay the exit.
