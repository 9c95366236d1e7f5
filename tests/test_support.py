"""The harness itself: a fault that it failed to inject would let other tests pass for nothing."""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa

from tests.scheduler.stepping import save
from tests.support.family import is_live
from tests.support.process import Process
from tests.support.waiting import wait_for


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_database_cuts_connections_and_keeps_its_data_through_faults(private_server, kind):
    server = private_server(kind)
    engine = sa.create_engine(server.new_database(), poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE TABLE kept AS SELECT 7 AS n")
        server.cut_connections()
        with pytest.raises(sa.exc.DBAPIError):
            connection.exec_driver_sql("SELECT 1")
    server.freeze()
    server.kill()
    server.start()
    server.restart()
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT n FROM kept").scalar() == 7


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_session_from_a_failover_stays_read_only_while_new_ones_write(private_server, kind):
    server = private_server(kind)
    url = server.new_database()
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with server.read_only(url):
        old = engine.connect()
    with old, engine.connect() as new:
        new.exec_driver_sql("CREATE TABLE kept (n integer)")
        with pytest.raises(sa.exc.DBAPIError, match=r"(?i)read.only"):
            old.exec_driver_sql("INSERT INTO kept VALUES (7)")


@pytest.mark.parametrize("broker", ["redis", "rabbitmq"])
def test_a_broker_keeps_its_messages_until_flushed(make_cluster, broker):
    cluster = make_cluster(broker, private=True)
    assert cluster.messages() == []
    cluster.app.send_task("kept")
    wait_for(lambda: cluster.depth() == 1)
    cluster.broker_server.restart()
    assert [message.headers["task"] for message in cluster.messages()] == ["kept"]
    cluster.app.send_task("flushed")
    wait_for(lambda: cluster.depth() == 1)
    cluster.broker_server.cut_connections()
    cluster.broker_server.flush()
    assert cluster.depth() == 0


def test_a_cluster_runs_stock_celery(cluster):
    cluster.write_app(
        """
        @app.task
        def hold():
            note("started")
            wait_until_released("door")
            note("ended", word="é")
        """,
        tempus=False,
        beat_schedule={"hold": {"task": "shop.hold", "schedule": timedelta(seconds=1)}},
    )
    cluster.beat(scheduler=None)
    worker = cluster.worker()
    started = wait_for(lambda: cluster.ledger("started"))[0]
    assert started["task_id"]
    assert started["pid"] in worker.children()
    assert cluster.ledger("ended") == []
    cluster.release("door")
    assert wait_for(lambda: cluster.ledger("ended"))[0]["word"] == "é"
    assert worker.stop() == 0
    assert cluster.python("import shop, sys; print('celery_tempus' in sys.modules)") == "False\n"


def test_a_server_does_not_outlive_a_killed_owner(redis_server, tmp_path):
    code = "import signal; from tests.support.servers import Redis; s = Redis().start(); s.freeze()\n"
    code += "print(s.process.pid, s.folder, 'started', flush=True); signal.pause()"
    with Process(
        [sys.executable, "-c", code], tmp_path / "owner.log", cwd=Path(__file__).parents[1]
    ) as owner:
        owner.wait_for_log("started")
        pid, folder, _ = owner.log.split()
        server = psutil.Process(int(pid))
        owner.signal(signal.SIGKILL)
        wait_for(lambda: not is_live(server) and not os.path.exists(folder), "the server to be cleaned up")
    assert redis_server.alive


def test_a_stepped_beat_does_what_is_due_even_if_its_estimate_of_the_time_is_low(cluster, start_beat):
    beat = start_beat()
    save(cluster, "job", None)
    clock, now = beat.store.clock, time.monotonic()
    clock.sample(now, now, clock.now().timestamp() - 0.3, 0)  # as after a slow answer
    run = cluster.tempus.jobs.run("job")
    beat.work()
    assert cluster.tempus.runs.get(run.id).state == "sent"


def test_a_beat_has_no_job_of_its_own_that_the_time_of_day_could_fire(cluster):
    cluster.write_app()
    cluster.beat().wait_for_log("Declared jobs")
    assert cluster.tempus.jobs.list() == []
