"""Plain Celery. On Redis alone it keeps no results but those that a chord needs."""

import os

from celery import group

from benchmarks.queues import broker_url, database_url
from benchmarks.queues.celery_base import CeleryQueue

if os.environ["BENCH_SUBJECT"] == "celery-database":
    _queue = CeleryQueue(result_backend=f"db+{database_url()}")
else:
    _queue = CeleryQueue(result_backend=broker_url(), task_ignore_result=True)

work, call = _queue.work, _queue.call


def prepare():
    _queue.app.backend.get_task_meta("none")  # The database backend makes its tables on first use.


def call_in_bulk(numbers):
    group(_queue.noop.s(number) for number in numbers).delay()


def relay(count):
    _queue.hand_on.delay(0, count)


def chain(count):
    _queue.chain(count).delay()


def fan_out(count):
    _queue.chord(count).delay()
