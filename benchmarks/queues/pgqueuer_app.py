"""PgQueuer as `pgq run` starts it: asyncpg on uvloop, batches of ten, and no bound on its coroutines."""

from functools import cache

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, PgQueuer, Queries

from benchmarks.queues import database_url
from benchmarks.queues.stamps import stamp, wait_for_start

_run = uvloop.new_event_loop().run_until_complete


async def _connect():
    return AsyncpgDriver(await asyncpg.connect(database_url("postgresql")))


@cache
def _queries():
    return Queries(_run(_connect()))


def prepare():
    _run(_queries().install())


def work(concurrency):
    async def serve():
        driver = await _connect()
        worker, queries = PgQueuer(driver), Queries(driver)

        @worker.entrypoint("noop")
        async def noop(job):
            stamp(int(job.payload))

        @worker.entrypoint("hand_on")
        async def hand_on(job):
            number, count = map(int, job.payload.split())
            stamp(number)
            if number + 1 < count:
                await queries.enqueue("hand_on", b"%d %d" % (number + 1, count))

        await worker.run()

    wait_for_start()
    _run(serve())


def call(numbers):
    async def one_by_one(queries):
        for number in numbers:
            await queries.enqueue("noop", b"%d" % number)

    _run(one_by_one(_queries()))


def call_in_bulk(numbers):
    payloads = [b"%d" % number for number in numbers]
    _run(_queries().enqueue(["noop"] * len(payloads), payloads, [0] * len(payloads)))


def relay(count):
    _run(_queries().enqueue("hand_on", b"0 %d" % count))
