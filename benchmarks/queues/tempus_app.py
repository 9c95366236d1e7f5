"""Tempus with default settings. Every task is a `TempusTask`, and the relay is jobs with links."""

from functools import cache

from benchmarks.queues import database_url
from benchmarks.queues.celery_base import CeleryQueue
from celery_tempus import Job, Link, Tempus, TempusTask

_queue = CeleryQueue(TempusTask, tempus_database_url=database_url())
app = _queue.app
tempus = Tempus(app)
work, call = _queue.work, _queue.call


def prepare():
    tempus.store.migrate()


def call_in_bulk(numbers):
    tempus.submit_many(_queue.noop.s(number) for number in numbers)


def relay(count):
    tempus.jobs.run(_save_links(count))


def chain(count):
    tempus.submit(_queue.chain(count))


def fan_out(count):
    tempus.submit(_queue.chord(count))


@cache
def _save_links(count):
    names = [f"link{number}-of-{count}" for number in range(count)]
    for number in reversed(range(count)):
        then = [Link(name) for name in names[number + 1 : number + 2]]
        tempus.jobs.save(Job(name=names[number], task="noop", args=[number], then=then))
    return names[0]
