import weakref
from functools import partial
from unittest import mock
from uuid import UUID

import pytest
from celery import chain
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from celery_tempus.api import bulk_submitting, submitting
from celery_tempus.engine.runs import keys
from celery_tempus.errors import InvalidInput
from celery_tempus.model import codec
from tests.support.driver import at, offsets, race


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    monkeypatch.setattr(bulk_submitting, "_PER_STEP", 3)
    monkeypatch.setattr(bulk_submitting, "MOST_BYTES", 500)


@pytest.fixture
def work(driver):
    @driver.app.task(name="work", shared=False)
    def work(number): ...

    return work


def test_each_item_is_submitted_as_it_would_be_alone(driver, work):
    earlier = driver.submit(work.s(0), key="a")
    handles = driver.tempus.submit_many(
        [
            work.s(1).set(task_id="mine", queue="slow"),
            {"signature": work.s(2), "key": "a"},
            {"signature": work.s(3), "key": "a", "after": 30},
            {"signature": work.s(4), "at": "2 0 * * *"},
            {"signature": work.s(5), "key": "a", "after": "1h", "max_wait": 40},
        ]
    )
    runs = driver.history()
    assert [run.id for run in runs] == [earlier.id, "mine", *(handle.id for handle in handles[1:])]
    assert handles[-1].id == driver.runs.get(key="a").id
    assert (runs[1].queue, handles[0].id) == ("slow", "mine")
    assert [run.args[0] for run in runs if run.state == "cancelled"] == [0, 2, 3]
    assert offsets(driver.tick(3600)) == [0, 40, 120]
    assert len(driver.tempus.submit_many([])) == 0


def test_one_bad_item_leaves_nothing_even_in_a_session_that_commits(driver, engine, work):
    kept = driver.submit(work.s(0).set(task_id="taken"), key="a")

    def items(last):
        yield from ({"signature": work.s(n).set(task_id=f"id{n}"), "key": "a"} for n in range(7))
        yield last()

    for last, error, cause in [
        (lambda: work.s(), InvalidInput, "index 7: the arguments do not fit"),
        (lambda: work.s(object()), InvalidInput, "index 7.*JSON"),
        (lambda: {"signature": work.s(1), "afterr": 3}, InvalidInput, "did you mean 'after'"),
        (lambda: {"key": "a"}, InvalidInput, "no `signature`"),
        (lambda: work.s(1).set(task_id="id2"), InvalidInput, "same task id"),
        (lambda: work.s(1).set(task_id="taken"), InvalidInput, "already belongs"),
        (lambda: work.s(1).set(retries=1.5), InvalidInput, "index 7.*retries"),
        (lambda: {"signature": work.s(1).set(expires=1e6), "at": "9999-12-31"}, InvalidInput, "index 7"),
        (lambda: 1 / 0, ZeroDivisionError, None),
    ]:
        with Session(engine) as session, session.begin(), pytest.raises(error, match=cause):
            driver.tempus.submit_many(items(last), session=session)
    with pytest.raises(InvalidInput, match="For one, use submit"):
        driver.tempus.submit_many(work.s(1))
    assert [(run.id, run.state) for run in driver.history()] == [(kept.id, "pending")]


def test_similar_items_are_checked_once_and_stored_as_each_would_be_alone(driver):
    def items():
        for options in ({}, {"queue": "slow", "priority": 3}, {"countdown": 5}, {"expires": 9}):
            for args, kwargs in [((1,), {}), ((), {}), ((at(1), [2]), {"é": None}), ((), {"a": {"b": 1.5}})]:
                signature = driver.app.signature("work", args, kwargs, **options)
                yield from ({"signature": signature, "after": after} for after in (None, 10, 20))

    for item in items():
        driver.submit(**item)
    with mock.patch.object(submitting, "describe", side_effect=submitting.describe) as describe:
        handles = driver.tempus.submit_many(items())
    assert describe.call_count == 4 * 2 + 7  # a deadline depends on the time, if one is given
    assert {UUID(handle.id).version for handle in handles} == {4}
    runs = driver.store.tables.runs
    columns = [column for column in runs.c if column.name not in ("seq", "id")]
    rows = driver.store.read(lambda tx: tx.all(select(*columns).order_by(runs.c.seq)))
    assert rows[48:] == rows[:48]


def test_a_failure_halfway_leaves_the_session_as_it_was(driver, engine, work, monkeypatch):
    finish, steps = keys.Replacing.finish, []

    def fail_in_the_third_step(replacing):
        steps.append(finish(replacing))
        if len(steps) == 3:
            replacing.tx.insert(replacing.tx.tables.leader, [{"id": 9}, {"id": 9}])

    monkeypatch.setattr(keys.Replacing, "finish", fail_in_the_third_step)
    with Session(engine) as session, session.begin():
        kept = driver.submit(work.s(0), session=session)
        with pytest.raises(IntegrityError):
            driver.tempus.submit_many([work.s(1)] * 8, session=session)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        without_transaction = driver.submit(work.s(0), session=connection)
    assert [run.id for run in driver.history()] == [kept.id, without_transaction.id]


def test_a_transaction_that_is_run_again_stores_a_generators_items_once(driver, work, monkeypatch):
    finish, steps = keys.Replacing.finish, []

    def conflict_once(replacing):
        steps.append(finish(replacing))
        if len(steps) == 2:
            replacing.tx.insert(replacing.tx.tables.leader, [{"id": 9}, {"id": 9}])

    monkeypatch.setattr(keys.Replacing, "finish", conflict_once)
    driver.tempus.submit_many(work.s(number) for number in range(8))
    assert (len(steps), [run.args[0] for run in driver.history()]) == (5, [*range(8)])


def test_nothing_is_decoded_while_the_transaction_is_open(driver, work, monkeypatch):
    """PostgreSQL and MariaDB end one that is idle for two seconds."""
    items = [
        work.s(1).set(expires=60, queue="mail"),
        work.s(2).set(expires=at(90)),
        chain(work.s(3), work.s()),
    ]
    with monkeypatch.context() as patch:

        def read():
            yield from [*items, work.s(4)]
            patch.setattr(codec, "decode", lambda text: pytest.fail(f"It decodes {text}."))

        driver.tempus.submit_many(read())
    c = driver.store.tables.runs.c
    rows = driver.store.read(lambda tx: tx.all(select(c.queue, c.expires_at, c.has_steps).order_by(c.seq)))
    assert rows == [("mail", at(60), False), (None, at(90), False), (None, None, True), (None, None, False)]


def test_items_are_let_go_as_they_are_read(driver, work):
    class Tracked(list):
        pass

    seen = []

    def items():
        for _ in range(30):
            assert sum(reference() is not None for reference in seen) <= 8
            seen.append(weakref.ref(argument := Tracked()))
            yield work.s(argument)

    assert len(driver.tempus.submit_many(items())) == len(driver.history()) == 30


def test_racing_lists_leave_one_run_for_each_key(driver, make_driver, work):
    driver.store.migrate()
    items = [{"signature": work.s(number), "key": number} for number in range(6)]
    race([partial(make_driver().tempus.submit_many, items[::order]) for order in (1, -1, 1)])
    pending = driver.history(state="pending")
    assert sorted(run.id for run in pending) == sorted(driver.runs.get(key=key).id for key in range(6))
    assert len(driver.history()) == 18
