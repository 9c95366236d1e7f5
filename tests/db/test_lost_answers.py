"""Connections that are cut while they commit, left read-only, or refused."""

import logging
from functools import partial
from uuid import uuid4

import pytest
import sqlalchemy as sa

from celery_tempus import TempusTask
from celery_tempus.api import submitting
from celery_tempus.db import commit_markers
from celery_tempus.engine.runs import one_shots, outbox
from celery_tempus.errors import StoreInDoubt, StoreUnavailable
from tests.support.driver import Driver

SEALED = outbox.Destination("celery", None, is_sealed=True)


@pytest.fixture(params=["postgresql", "mariadb"])
def kind(request):
    return request.param


@pytest.fixture
def server(shared_server, kind):
    return shared_server(kind)


@pytest.fixture
def driver(server, cleanup):
    url = server.new_database()
    cleanup.callback(server.drop_database, url)
    driver = cleanup.enter_context(Driver(url))
    driver.save()
    return driver


def lose_answer(driver, server, to="COMMIT", arrives=True, stays_away=False):
    """The server cuts the connection just after, or just before, the next such statement."""
    engine, waiting = driver.store.connections._engine, [True]

    @sa.event.listens_for(engine, "do_execute")
    def cut(cursor, statement, parameters, context):
        if statement.startswith(to) and waiting and waiting.pop():
            if arrives:
                cursor.execute(statement, parameters)
            server.cut_connections()
            cursor.execute("SELECT 1")

    @sa.event.listens_for(engine, "do_connect")
    def refuse(dialect, record, args, parameters):
        if stays_away and not waiting:
            parameters["user"] = "nobody"

    return waiting


@pytest.mark.parametrize("arrives", [True, False])
def test_a_change_whose_commit_is_not_answered_is_made_once(driver, server, arrives):
    heard = []
    driver.store.listeners.append(heard.append)
    made = []
    work = driver.app.signature("work")
    for last_statement, change in [
        ("COMMIT", lambda: driver.jobs.run("job")),
        ("COMMIT", lambda: driver.submit(work, key="k")),
        ("INSERT", lambda: driver.submit(work)),
    ]:
        waiting = lose_answer(driver, server, last_statement, arrives)
        made.append(change().id)
        assert not waiting
    assert [run.id for run in driver.history()] == made
    assert len(heard) == 3


@pytest.mark.parametrize("arrives", [True, False])
def test_a_new_run_is_confirmed_however_long_its_answer_was_awaited(driver, server, arrives, monkeypatch):
    monkeypatch.setattr("celery_tempus.db.store.CONNECT_TIMEOUT", 0)

    @driver.app.task(name="work", base=TempusTask, shared=False)
    def task():
        pass

    made = []
    for options in (None, {}, {"countdown": 5}, {"task_id": "mine"}):
        waiting = lose_answer(driver, server, "INSERT", arrives)
        made.append((driver.submit(task.s()) if options is None else task.apply_async(**options)).id)
        assert not waiting
    assert [run.id for run in driver.history()] == made


@pytest.mark.parametrize("arrives", [True, False])
def test_a_call_with_an_id_knows_its_own_row_after_a_lost_answer(driver, server, arrives):
    shot = submitting.describe(driver.app, "work", (), {}, {"task_id": "mine"})
    store_it = partial(driver.store.autocommit, one_shots.insert_as_sealed_if_new, shot, SEALED)
    waiting = lose_answer(driver, server, "INSERT", arrives)
    assert (store_it(set()), waiting, store_it(set())) == (True, [], False)


def test_a_database_that_cannot_be_asked_leaves_the_change_in_doubt(driver, server):
    lose_answer(driver, server, stays_away=True)
    with pytest.raises(StoreInDoubt, match="may have been made"):
        driver.jobs.run("job")
    driver.store.close()
    assert len(driver.history()) == 1


def test_a_cut_before_the_commit_leaves_no_doubt(driver, server):
    lose_answer(driver, server, to="SELECT", stays_away=True)
    with pytest.raises(StoreUnavailable) as caught:
        driver.jobs.run("job")
    assert not isinstance(caught.value, StoreInDoubt)


def test_an_unconfirmed_write_is_in_doubt_and_not_repeated(driver, server):
    jobs = driver.store.tables.jobs
    lose_answer(driver, server)
    with pytest.raises(StoreInDoubt):
        driver.sql(jobs.update().values(failures_in_row=jobs.c.failures_in_row + 1))
    assert driver.store.read(lambda tx: tx.scalar(sa.select(jobs.c.failures_in_row))) == 1


def test_a_step_stays_in_doubt_when_its_repeat_cannot_connect(driver, server):
    lose_answer(driver, server, to="DELETE", stays_away=True)
    with pytest.raises(StoreInDoubt):
        driver.store.autocommit(commit_markers.forget_old)


def test_marks_are_forgotten_after_an_hour(driver):
    for seconds, left in ((3599, 1), (3601, 0)):
        driver.move_to(seconds)
        driver.store.autocommit(commit_markers.forget_old)
        assert len(driver.store.read(lambda tx: tx.all(tx.tables.commits.select()))) == left


READ_ONLY = {
    "postgresql": "SET default_transaction_read_only = on",
    "mariadb": "SET SESSION TRANSACTION READ ONLY",
}


def test_read_only_connections_are_all_replaced_at_once(driver, kind):
    connections = driver.store.connections
    with connections.connect() as one, connections.connect() as two, connections.connect() as three:
        for connection in (one, two, three):
            connection.exec_driver_sql(READ_ONLY[kind])
    assert driver.jobs.run("job").id == driver.history()[0].id


def test_a_database_that_stays_read_only_is_asked_twice_and_can_be_read(driver, kind):
    engine, made = driver.store.connections._engine, []
    engine.dispose()
    sa.event.listen(engine, "connect", lambda new, _: made.append(new.cursor().execute(READ_ONLY[kind])))
    with pytest.raises(StoreUnavailable, match=r"(?i)read.only") as caught:
        driver.jobs.run("job")
    assert (len(made), type(caught.value)) == (2, StoreUnavailable)
    assert driver.history() == []


def test_the_connection_limit_is_logged_once(server, kind, cleanup, caplog):
    user, url = f"user_{uuid4().hex[:8]}", server.new_database()
    cleanup.callback(server.drop_database, url)
    with server._admin() as admin:
        if kind == "postgresql":
            admin.exec_driver_sql(f"CREATE USER {user} CONNECTION LIMIT 1")
        else:
            admin.exec_driver_sql(f"CREATE USER {user} WITH MAX_USER_CONNECTIONS 1")
            admin.exec_driver_sql(f"GRANT ALL ON {sa.make_url(url).database}.* TO {user}")
    url = sa.make_url(url).set(username=user)
    with sa.create_engine(url, poolclass=sa.NullPool).connect(), Driver(url) as driver:
        for _ in range(3):
            with pytest.raises(StoreUnavailable):
                driver.jobs.list()
    (record,) = [record for record in caplog.records if "connection limit" in record.getMessage()]
    assert record.levelno == logging.WARNING
