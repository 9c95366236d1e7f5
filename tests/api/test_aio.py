import asyncio
import inspect
import threading
from contextlib import asynccontextmanager

import pytest
from sqlalchemy import event, text
from sqlalchemy.exc import PendingRollbackError
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session

from celery_tempus import RunFailed
from celery_tempus.api import bulk_submitting
from celery_tempus.api.aio.front import AsyncFront
from celery_tempus.api.handle import Handle
from celery_tempus.engine.runs import keys
from celery_tempus.errors import InvalidInput, NotFound, StoreUnavailable
from celery_tempus.testing import Sandbox
from tests.support.driver import Driver, at


@pytest.fixture
def driver(tmp_path, cleanup):
    return cleanup.enter_context(Driver(f"sqlite:///{tmp_path / 'store.sqlite3'}"))


@pytest.fixture(params=["sqlite+aiosqlite", "postgresql+asyncpg", "postgresql+psycopg"])
def joined(request, driver, shared_server, cleanup):
    """A driver, and a way to open an application's async engine on its database."""
    if request.param.startswith("postgresql"):
        server = shared_server("postgresql")
        cleanup.callback(server.drop_database, url := server.new_database())
        driver = cleanup.enter_context(Driver(url))
    driver.store.migrate()

    @asynccontextmanager
    async def open_engine():
        engine = create_async_engine(driver.store.connections.url.set(drivername=request.param), pool_size=20)
        try:
            yield engine
        finally:
            await engine.dispose()

    return driver, open_engine


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")} - {"aio"}


def test_the_two_fronts_match(driver):
    compared = set()

    def compare(path, blocking, front):
        assert public(blocking) == public(front)
        for name in public(blocking):
            value, mirrored = getattr(blocking, name), getattr(front, name)
            if inspect.ismethod(value):
                assert inspect.iscoroutinefunction(mirrored), f"{path}.{name}"
                assert inspect.signature(mirrored) == inspect.signature(value)
                assert not inspect.isgeneratorfunction(value), f"{path}.{name} would run on the loop"
                compared.add(f"{path}.{name}")
            elif path == "tempus" and name != "app":
                assert isinstance(mirrored, AsyncFront), name
                compare(name, value, mirrored)

    compare("tempus", driver.tempus, driver.tempus.aio)
    handle = asyncio.run(driver.tempus.aio.submit(driver.app.signature("work")))
    compare("handle", driver.submit(driver.app.signature("work")), handle)
    assert compared > {"tempus.submit_many", "jobs.pause", "dlq.replay", "store.migrate", "handle.wait"}


def test_calls_give_what_the_blocking_ones_give_and_none_touches_the_store_from_the_loop(driver):
    aio, threads = driver.tempus.aio, set()
    driver.save("job", every=60)
    driver.jobs.run("job")
    (letter,) = driver.work(ValueError())
    with driver.store.connections.connect() as connection:
        event.listen(connection.engine, "before_execute", lambda *_: threads.add(threading.current_thread()))

    async def numbers():
        for number in range(3):
            yield driver.app.signature("work", [await asyncio.sleep(0, number)])

    async def main():
        handles = await aio.submit_many(numbers())
        replays = await aio.dlq.replay([letter.id, "none"])
        backfilled = await aio.jobs.backfill("job", at(-60), at(0))
        assert (replays[0].parent_id, [*replays.refused]) == (letter.id, ["none"])
        for handle in (*handles[1:], *replays, *backfilled, await aio.jobs.run("job")):
            assert not isinstance(handle, Handle)
            assert await handle.cancel()
        assert [run.args for run in await aio.runs.list(state="pending")] == [[0]]
        assert [job.name async for job in aio.jobs] == ["job"]
        with pytest.raises(NotFound):
            await aio.jobs.pause("none")

    asyncio.run(main())
    assert threads
    assert threading.current_thread() not in threads


def test_a_write_joins_an_async_transaction(joined):
    driver, open_engine = joined
    aio, work, announced = driver.tempus.aio, driver.app.signature("work"), []
    is_announced = threading.Event()
    driver.store.listeners[:] = [lambda _: (announced.append(threading.current_thread()), is_announced.set())]

    async def write(session):
        await aio.jobs.save({"name": "job", "task": "work", "schedule": "@daily", "tags": "t"}, session)
        await aio.submit(work, key="a", after=5, max_wait=10, session=session)
        await aio.submit_many([{"signature": work, "key": key} for key in "abc"], session=session)
        assert await aio.runs.cancel(key="b", session=session)
        await aio.jobs.run("job", args=[1], session=session)
        await aio.jobs.pause("job", session=session)

    async def main():
        async with open_engine() as engine:
            for open_one in (engine.connect, lambda: AsyncSession(engine)):
                async with open_one() as session:
                    await write(session)
                    await session.rollback()
            assert (await aio.runs.list(), await aio.jobs.list(), announced) == ([], [], [])
            scoped = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
            await write(scoped)
            await scoped.commit()
            await scoped.remove()
            async with engine.begin() as connection:
                await aio.submit(work, key="d", session=connection)

    asyncio.run(main())
    assert is_announced.wait(30)
    assert threading.current_thread() not in announced
    assert [run.key for run in driver.history(state="pending")] == ["a", "c", None, "d"]
    assert driver.jobs.list(tag="t")[0].paused


def test_a_transaction_goes_on_while_other_calls_wait_for_its_locks(joined):
    driver, open_engine = joined
    aio, work = driver.tempus.aio, driver.app.signature("work")

    async def main():
        async with open_engine() as engine:
            async with AsyncSession(engine) as session, session.begin():
                await aio.submit(work, key="k", session=session)
                others = asyncio.gather(*(aio.submit(work, key="k") for _ in range(12)))
                for _ in range(5):
                    driver.clock.expire()
                    await aio.submit(work, key="k", session=session)
                assert not others.done()
            await others

    asyncio.run(main())
    assert sorted(run.state for run in driver.history()) == ["cancelled"] * 17 + ["pending"]


def test_half_a_write_cannot_be_committed_after_its_task_was_cancelled(joined, monkeypatch):
    driver, open_engine = joined
    monkeypatch.setattr(bulk_submitting, "_PER_STEP", 1)
    is_half_done, may_go_on, has_ended = threading.Event(), threading.Event(), threading.Event()
    monkeypatch.setattr(keys.Replacing, "finish", lambda _: (is_half_done.set(), may_go_on.wait(30)))
    submit_many = bulk_submitting.submit_many

    def watched(*args):
        try:
            return submit_many(*args)
        finally:
            has_ended.set()

    monkeypatch.setattr(bulk_submitting, "submit_many", watched)

    async def main():
        async with open_engine() as engine, AsyncSession(engine) as session:
            call = asyncio.create_task(
                driver.tempus.aio.submit_many([driver.app.signature("work")] * 2, session)
            )
            await asyncio.to_thread(is_half_done.wait, 30)
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call
            may_go_on.set()
            with pytest.raises(PendingRollbackError):
                await session.commit()
            await session.rollback()
            assert await session.scalar(text("SELECT count(*) FROM tempus_runs")) == 0

    asyncio.run(main())
    assert has_ended.wait(30)
    assert driver.history() == []


def test_the_wrong_kind_of_session_is_refused(driver, engine):
    work = driver.app.signature("work")

    async def main():
        foreign = create_async_engine("sqlite+aiosqlite://")
        async with AsyncSession(foreign) as session:
            with pytest.raises(InvalidInput, match="another database"):
                await driver.tempus.aio.submit(work, session=session)
            with pytest.raises(InvalidInput, match=r"await tempus\.aio"):
                driver.submit(work, session=session)
        await foreign.dispose()
        with pytest.raises(InvalidInput, match="AsyncConnection, not Session"):
            await driver.tempus.aio.submit(work, session=Session(engine))

    asyncio.run(main())
    assert driver.history() == []


def test_a_thousand_waiting_handles_share_one_query(driver):
    asked = []
    driver.store.migrate()
    with driver.store.connections.connect() as connection:

        @event.listens_for(connection.engine, "before_cursor_execute")
        def note(connection, cursor, statement, parameters, *_):
            if statement.startswith("SELECT tempus_runs.id, tempus_runs.state, tempus_runs.started_at"):
                asked.append(len(parameters))

    async def main():
        handles = await driver.tempus.aio.submit_many([driver.app.signature("work")] * 1000)
        waits = [asyncio.create_task(handle.wait()) for handle in handles]
        while len(asked) < 3:
            await asyncio.sleep(0.01)
        assert asked[:3] == [1000] * 3
        waits[2].cancel()
        first, second, *_ = driver.dispatch()
        driver.finish(driver.claim(first), "done")
        driver.finish(driver.claim(second), ValueError("no"))
        assert await waits[0] == "done" == await handles[0].wait(0)
        with pytest.raises(RunFailed, match="ValueError: no"):
            await waits[1]
        with pytest.raises(TimeoutError, match="queued on 'celery'"):
            await handles[3].wait(0)
        driver.sql("DELETE FROM tempus_runs")
        endings = await asyncio.gather(*waits[3:], return_exceptions=True)
        assert {type(ending) for ending in endings} == {NotFound}
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()} | {waits[0]}, timeout=30)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_waiting_outlasts_an_outage(driver, monkeypatch):
    def refuse(*args):
        raise StoreUnavailable("It is down.")

    async def main():
        handle = await driver.tempus.aio.submit(driver.app.signature("work"))
        with monkeypatch.context() as outage:
            outage.setattr(driver.store, "read", refuse)
            patient = asyncio.create_task(handle.wait())
            with pytest.raises(TimeoutError, match="It is down"):
                await handle.wait(0)
        driver.work("done")
        assert await patient == "done"

    asyncio.run(main())


def test_in_a_sandbox_waiting_moves_the_clock_and_a_task_is_the_parent_of_what_it_submits(driver):
    aio = driver.tempus.aio

    @driver.app.task(shared=False)
    def child():
        return "done"

    @driver.app.task(shared=False)
    def parent():
        return asyncio.run(aio.submit(child.s(), after="1h", key="child")).id

    async def main():
        handles = await aio.submit_many([{"signature": parent.s(), "after": "3d"}] * 12)
        children = await asyncio.gather(*(handle.wait() for handle in handles))
        return {(await aio.runs.get(run_id)).parent_id for run_id in children}, {
            handle.id for handle in handles
        }

    with Sandbox(driver.app) as sandbox:
        parents, submitted = asyncio.run(main())
        assert (parents, sandbox.now) == (submitted, at(3 * 86400))
