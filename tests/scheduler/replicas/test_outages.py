from datetime import timedelta

import pytest

from celery_tempus import Every
from celery_tempus.db import notify
from celery_tempus.engine.cluster import alerts
from tests.scheduler.replicas.observing import errors, leader_of, members, work_until
from tests.scheduler.stepping import HOUR, history, move_to, runs_of, save
from tests.support.cluster import Cluster
from tests.support.servers import MissingBinary, PgBouncer
from tests.support.waiting import wait_for

TICKING = """
@scheduled(Every(seconds=1), name="tick", overlap="allow")
@app.task
def tick():
    note("ticked")
"""


def work_through_outage(*beats):
    for _ in range(5):
        for beat in beats:
            beat.work()


@pytest.mark.parametrize(
    ("outage", "kind"),
    [("database", "postgresql"), ("database", "mariadb"), ("broker", "redis"), ("broker", "rabbitmq")],
)
def test_an_outage_is_logged_once_and_caught_up_with_by_beats_started_before_and_during_it(
    make_cluster, start_beat, caplog, outage, kind
):
    cluster = make_cluster(**{outage: kind}, private=True)
    server = getattr(cluster, f"{outage}_server")
    before = start_beat(on=cluster)
    first = save(cluster, "job", Every(hours=1), catch_up="latest")
    before.work_at(first)
    assert len(cluster.messages()) == 1

    move_to(cluster, first + 3.5 * HOUR)  # the clock is in the database, so it cannot be moved later
    before.store.clock.expire()
    server.stop()
    during = start_beat(on=cluster)
    work_through_outage(before, during)
    assert [f"The {outage} at" in message for message in errors(caplog)] == [True, True]

    server.start()
    work_until(lambda: len(runs_of(cluster, "job", "sent")) > 1, "the late run", before, during)
    before.work_at(first + 4 * HOUR)
    during.work_at(first + 5 * HOUR)
    states = {0: "sent", 1: "missed", 3: "sent", 4: "sent", 5: "sent"}
    assert history(cluster, "job") == [(first + hours * HOUR, state) for hours, state in states.items()]
    assert runs_of(cluster, "job", "missed")[0].missed_until == first + 2 * HOUR
    assert cluster.depth() == 3
    assert len(errors(caplog)) == caplog.text.count(f"The {outage} is back") == 2


def test_a_real_beat_and_worker_started_before_their_servers_begin_by_themselves(make_cluster):
    cluster = make_cluster(database="postgresql", private=True)
    cluster.write_app(TICKING)
    cluster.database_server.stop()
    cluster.broker_server.stop()
    beat, worker = cluster.beat(), cluster.worker(pool="solo", wait=False)
    beat.wait_for_log("The database at")
    worker.wait_for_log("Cannot connect")
    cluster.database_server.start()
    beat.wait_for_log("The broker at")
    cluster.broker_server.start()
    cluster.wait_for_runs("tick", "succeeded", count=2)
    for subject in ("The database", "The broker", "Redis pub/sub"):
        beat.wait_for_log(f"{subject} is back")  # each reconnects on a timer of its own
        assert beat.log.count(f"{subject} is back") == 1
    assert beat.log.count("ERROR") == 3
    assert "Traceback" not in beat.log


def test_everything_works_through_pgbouncer_in_transaction_mode(
    shared_server, redis_server, tmp_path, cleanup, show_logs
):
    postgres = shared_server("postgresql")
    try:
        bouncer = cleanup.enter_context(PgBouncer(postgres))
    except MissingBinary as error:
        pytest.skip(str(error))
    url = bouncer.new_database()
    cleanup.callback(postgres.drop_database, url)
    cluster = cleanup.enter_context(Cluster(tmp_path, redis_server.url, url))
    show_logs(cluster.processes)
    cluster.write_app(TICKING)
    processes = [cluster.beat(), cluster.beat(), cluster.worker()]
    wait_for(lambda: len(members(cluster)) == 2 and leader_of(cluster), "both to join and one to lead")
    for _ in range(20):  # a driver prepares a statement only once it has been repeated
        cluster.tempus.jobs.run("tick")
    cluster.wait_for_runs("tick", "succeeded", count=22)
    assert [process.name for process in processes if "ERROR" in process.log] == []

    with pytest.raises(notify.CannotListen):
        next(notify.listen(cluster.tempus.store, "channel"))

    bouncer.kill()
    bouncer.start()
    cluster.wait_for_runs("tick", "succeeded", count=len(runs_of(cluster, "tick")) + 2)
    started = [entry["task_id"] for entry in cluster.ledger()]
    assert len(started) == len(set(started))


@pytest.mark.parametrize(("minutes", "side"), [(10, "ahead of"), (-10, "behind")], ids=["ahead", "behind"])
def test_a_replica_whose_clock_is_off_fires_by_the_databases_and_reports_it(make_cluster, minutes, side):
    cluster = make_cluster(database="postgresql")
    cluster.write_app(f"""
        true_time = time.time
        time.time = lambda: true_time() + {minutes} * 60
    """)
    later = save(cluster, "later", Every(minutes=5), catch_up="all")
    beat = cluster.beat()
    beat.wait_for_log(f"{side} the database's")
    save(cluster, "soon", Every(seconds=1), catch_up="none")
    runs = cluster.wait_for_runs("soon", "sent", count=2)
    now = cluster.tempus.store.now() + timedelta(seconds=0.5)  # each process estimates it a little low
    assert all(run.planned_at <= run.created_at <= now for run in runs)

    (alert,) = wait_for(lambda: cluster.tempus.store.read(alerts.open_alerts), "an alert")
    assert alert.kind == "clock_drift"
    assert side in alert.message
    assert members(cluster)[0].clock_drift == pytest.approx(minutes * 60, abs=5)
    assert beat.log.count("This machine's clock is") == 1
    assert runs_of(cluster, "soon", "missed") == runs_of(cluster, "later") == []
    assert cluster.tempus.jobs.get("later").next_run_at == later
