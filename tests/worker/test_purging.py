"""A purge made through the app cancels the runs that it removes, and no others."""

from datetime import timedelta

import pytest

from celery_tempus.engine.cluster import workers
from celery_tempus.engine.runs import cancelling, runs, transitions
from tests.support.driver import QUEUE, Driver
from tests.support.waiting import wait_for

TASKS = """
@app.task(name="harm", base=TempusTask)
def harm():
    note("harm")
"""
CALLS = "from shop import harm; harm.delay(); harm.delay(); harm.apply_async(queue='other')"
PURGES = {
    "command": lambda cluster: cluster.spawn("purge", "-m", "celery", "-A", "shop", "purge", "-f"),
    "control": lambda cluster: cluster.python("from shop import app; assert app.control.purge() == 2"),
    "worker": lambda cluster: cluster.worker("--purge", pool="solo"),
}


@pytest.mark.parametrize(
    ("broker", "way"),
    [("redis", "command"), ("redis", "worker"), ("rabbitmq", "command"), ("rabbitmq", "control")],
)
def test_each_way_cancels_the_runs_of_the_purged_queue(make_cluster, broker, way):
    cluster = make_cluster(broker=broker, database="postgresql")
    cluster.write_app(TASKS)
    cluster.python(CALLS)
    PURGES[way](cluster)
    cancelled = cluster.wait_for_runs(state="cancelled", count=2)
    assert {(run.queue, run.reason) for run in cancelled} == {("celery", "Its queue was purged.")}
    assert [run.queue for run in cluster.tempus.runs.list(state="queued")] == ["other"]
    wait_for(lambda: cluster.depth() == 0)
    assert cluster.ledger("harm") == []


@pytest.fixture
def driver(tmp_path):
    with Driver(f"sqlite:///{tmp_path}/store") as driver:
        driver.app.control.purge()  # the memory broker is shared by the whole process
        yield driver


def queue_runs(driver, number):
    for _ in range(number):
        driver.submit(driver.app.signature("work"))
    return driver.dispatch()


def test_a_run_that_a_worker_has_fetched_goes_on(driver):
    fetched, _ = queue_runs(driver, 2)
    report = workers.Report([QUEUE], held=[fetched.run_id])
    driver.store.autocommit(workers.check_in, "id", "worker", timedelta(seconds=30), report, False)
    driver.app.send_task("work")
    assert driver.app.control.purge() == 1
    assert [run.state for run in driver.history()] == ["queued", "cancelled"]


def test_a_purge_that_removes_nothing_cancels_nothing(driver):
    queue_runs(driver, 1)
    assert driver.app.control.purge() == 0
    assert [run.state for run in driver.history()] == ["queued"]


def test_a_run_is_cancelled_while_beat_sends_it_again_but_not_once_it_has_started(driver):
    resent, started = queue_runs(driver, 2)
    attempts = driver.store.read(cancelling.queued_in, QUEUE)
    driver.store.write(lambda tx: transitions.send_again(tx, [runs.find(tx, resent.run_id)]))
    driver.claim(started)
    driver.store.write(cancelling.cancel_purged, attempts)
    assert [run.state for run in driver.history()] == ["cancelled", "running"]


def test_a_store_that_is_down_does_not_stop_the_purge(tmp_path, caplog):
    (tmp_path / "store").write_text("This is no database." * 100)
    with Driver(f"sqlite:///{tmp_path}/store") as driver:
        driver.app.send_task("work")
        assert driver.app.control.purge() >= 1
    assert "beat would send them again" in caplog.text
