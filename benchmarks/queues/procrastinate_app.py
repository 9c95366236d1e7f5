"""Procrastinate with its default connection pool, and coroutines for tasks."""

from functools import cache

from procrastinate import App, PsycopgConnector, SyncPsycopgConnector

from benchmarks.queues import database_url
from benchmarks.queues.stamps import stamp, wait_for_start

URL = database_url("postgresql")
app = App(connector=SyncPsycopgConnector(conninfo=URL))
_open = cache(app.open)


@app.task(name="noop")
async def noop(number):
    stamp(number)


@app.task(name="hand_on")
async def hand_on(number, count):
    stamp(number)
    if number + 1 < count:
        await hand_on.defer_async(number=number + 1, count=count)


def prepare():
    _open().schema_manager.apply_schema()


def work(concurrency):
    with app.replace_connector(PsycopgConnector(conninfo=URL)):
        wait_for_start()
        app.run_worker(concurrency=concurrency)


def call(numbers):
    _open()
    for number in numbers:
        noop.defer(number=number)


def call_in_bulk(numbers):
    _open()
    noop.batch_defer(*({"number": number} for number in numbers))


def relay(count):
    _open()
    hand_on.defer(number=0, count=count)
