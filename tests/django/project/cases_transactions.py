from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from unittest import TestCase

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, connections, transaction
from django.test import Client
from shop.ready import app, names, rolled_back, save, tasks, tempus

from celery_tempus import signals
from celery_tempus.errors import Conflict, NotFound


def elsewhere(function):
    """Call on another thread, which sees only what is committed."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def published():
    with app.connection_for_read() as broker:
        return broker.default_channel.client.llen("celery")


class Anywhere(TestCase):
    """What holds wherever the store is."""

    def setUp(self):
        for name in names():
            tempus.jobs.delete(name)

    def test_a_rollback_leaves_nothing_of_any_write(self):
        save("old")
        waiting = tempus.submit(tasks.work.s(), after="1h")
        runs, messages = len(tempus.runs.list(limit=None)), published()
        with rolled_back():
            save("new")
            tempus.jobs.run("new")
            tempus.jobs.pause("old")
            tempus.jobs.delete("old")
            tempus.jobs.sync([{"name": "synced", "task": "shop.tasks.work"}])
            tempus.submit(tasks.work.s(), key="key")
            tasks.confirm.delay(1)
            tempus.submit_many([tasks.work.s(1), tasks.work.s(2)])
            tempus.submit(tasks.work.s(1) | tasks.work.s(2))
            waiting.cancel()
        assert [(job.name, job.paused) for job in tempus.jobs] == [("old", False)]
        assert (len(tempus.runs.list(limit=None)), published()) == (runs, messages)
        assert tempus.runs.get(waiting.id).state == "pending"

    def test_a_commit_keeps_what_was_answered(self):
        with transaction.atomic():
            assert save("new", description="Zürich 🕑").next_run_at.hour == 0
            for number in range(12):
                tempus.submit(tasks.work.s(number), after="1h")
            handle = tempus.jobs.run("new")
            assert elsewhere(names) == []
        assert elsewhere(lambda: tempus.runs.get(handle.id)).job == "new"
        assert tempus.jobs.get("new").description == "Zürich 🕑"

    def test_an_inner_block_is_undone_alone(self):
        with transaction.atomic():
            save("before")
            with rolled_back():
                save("inner")
            with pytest.raises(NotFound):
                tempus.jobs.run("inner")
            with pytest.raises(Conflict):
                tempus.jobs.save({"name": "before", "task": "shop.tasks.work"}, only_new=True)
            save("after")
        assert names() == ["after", "before"]

    def test_a_call_is_published_after_the_commit(self):
        before = published()
        with transaction.atomic():
            result = tasks.confirm.delay(1)
            assert published() == before
        assert published() == before + 1
        assert tempus.runs.get(result.id).state == "queued"

    def test_a_singleton_called_twice_is_one_run(self):
        with transaction.atomic():
            first, second = tasks.reindex.delay(), tasks.reindex.delay()
        assert tempus.runs.get(first.id).id == second.id

    def test_signals_tell_only_of_what_was_committed(self):
        heard = []

        def hear(name, **_):
            heard.append(name)

        signals.job_changed.connect(hear)
        with transaction.atomic():
            save("kept")
            with rolled_back():
                save("undone")
            assert heard == []
        assert heard == ["kept"]

    def test_waiting_inside_a_transaction_raises(self):
        with rolled_back(), pytest.raises(Conflict, match="inside a transaction"):
            tempus.submit(tasks.work.s()).wait(5)

    def test_async_code_that_is_called_inside_a_transaction_joins_it(self):
        async def jobs():
            yield {"name": "streamed", "task": "shop.tasks.work"}

        async def write():
            await tempus.aio.jobs.save_many(jobs())
            handle = await tempus.aio.jobs.run("streamed")
            with pytest.raises(Conflict, match="inside a transaction"):
                await handle.wait(5)

        with rolled_back():
            async_to_sync(write)()
        assert names() == []
        with transaction.atomic():
            async_to_sync(write)()
        assert names() == ["streamed"]

    def test_a_request_that_fails_leaves_nothing(self):
        client = Client(raise_request_exception=False)
        assert [client.get(f"/save/{name}").status_code for name in ("fails", "works")] == [500, 200]
        assert names() == ["works"]

    def test_a_transaction_of_another_database_is_not_joined(self):
        with rolled_back("other"):
            save("kept")
        assert names() == ["kept"]


class Joined(Anywhere):
    """The store is in Django's database."""

    def test_reads_see_the_transaction(self):
        with rolled_back():
            job = save("new")
            assert tempus.jobs.get("new").next_run_at == job.next_run_at
            assert tempus.runs.get(tasks.confirm.delay(1).id).state == "pending"

    def test_a_call_is_left_to_beat_if_its_caller_dies_after_the_commit(self):
        with transaction.atomic():
            result = tasks.confirm.delay(1)
            connection.run_on_commit.clear()
        assert tempus.runs.get(result.id).state == "pending"

    def test_a_transaction_that_is_managed_by_hand_is_joined(self):
        transaction.set_autocommit(False)
        save("undone")
        transaction.rollback()
        save("kept")
        transaction.commit()
        transaction.set_autocommit(True)
        assert names() == ["kept"]


class Threads(TestCase):
    def test_each_thread_has_its_own_transaction(self):
        together = Barrier(4)

        def write(number):
            with rolled_back() if number % 2 else transaction.atomic():
                save(f"thread{number}")
                together.wait(60)
            connections.close_all()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, range(4)))
        assert [name for name in names() if name.startswith("thread")] == ["thread0", "thread2"]
