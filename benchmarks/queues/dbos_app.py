"""DBOS, whose callers use its client. A task is a workflow on a queue, and a chain is one workflow's steps.

Two choices favour it. It polls every 10 ms, not every second. And its threads are not bounded, since a
worker with a bound takes only that many tasks at each poll.
"""

import os
import threading
from functools import cache

from dbos import DBOS, DBOSClient

from benchmarks.queues import database_url
from benchmarks.queues.stamps import stamp, wait_for_start

QUEUE, POLL = "bench", 0.01


@DBOS.workflow(name="noop")
def noop(number):
    stamp(number)


@DBOS.workflow(name="hand_on")
def hand_on(number, count):
    stamp(number)
    if number + 1 < count:
        DBOS.enqueue_workflow(QUEUE, hand_on, number + 1, count)


@DBOS.step()
def step(number):
    stamp(number)


@DBOS.workflow(name="steps")
def steps(count):
    for number in range(count):
        step(number)


@DBOS.workflow(name="part")
def part(number):
    return number


@DBOS.workflow(name="parts")
def parts(count):
    handles = [DBOS.enqueue_workflow(QUEUE, part, number) for number in range(count)]
    step(sum(handle.get_result(polling_interval_sec=POLL) for handle in handles))


def prepare():
    _launch()
    DBOS.register_queue(QUEUE, polling_interval_sec=POLL)
    DBOS.destroy()


def work(concurrency):
    wait_for_start()
    _launch()
    threading.Event().wait()


def call(numbers):
    for number in numbers:
        _enqueue("noop", number)


def relay(count):
    _enqueue("hand_on", 0, count)


def chain(count):
    _enqueue("steps", count)


def fan_out(count):
    _enqueue("parts", count)


def _launch():
    names = {"name": "bench", "application_version": "1", "executor_id": str(os.getpid())}
    DBOS(config={**names, "system_database_url": database_url(), "log_level": "WARNING"})
    DBOS.launch()


@cache
def _client():
    return DBOSClient(system_database_url=database_url(), application_name="bench")


def _enqueue(name, *args):
    _client().enqueue({"queue_name": QUEUE, "workflow_name": name}, *args)
