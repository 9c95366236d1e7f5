from datetime import timedelta

import pytest

from celery_tempus import Every
from tests.scheduler.stepping import next_run_at, runs_of, save
from tests.support.waiting import wait_for


@pytest.mark.parametrize(("broker", "database"), [("redis", "postgresql"), ("rabbitmq", "mariadb")])
def test_each_instant_runs_once_across_a_restart_of_beat(make_cluster, broker, database):
    cluster = make_cluster(broker, database)
    # On a loaded machine a run may outlast its second, and a restart the grace.
    cluster.write_app("""
        @scheduled(Every(seconds=1), name="tick", max_runs=20, overlap="allow", catch_up="all")
        @app.task
        def tick():
            note("ticked", instant=current_run().planned_at.isoformat())
    """)
    cluster.worker()
    beat = cluster.beat()
    cluster.wait_for_runs("tick", "succeeded", count=7, timeout=90)
    assert beat.stop() == 0
    cluster.beat()
    cluster.wait_for_runs("tick", "succeeded", count=20, timeout=90)

    runs = runs_of(cluster, "tick")
    first = cluster.tempus.jobs.get("tick").anchor + timedelta(seconds=1)
    assert [(run.planned_at, run.state) for run in runs] == [
        (first + timedelta(seconds=n), "succeeded") for n in range(20)
    ]
    assert sorted((entry["task_id"], entry["instant"]) for entry in cluster.ledger()) == sorted(
        (run.id, run.planned_at.isoformat()) for run in runs
    )
    assert all(run.started_at >= run.planned_at for run in runs)
    assert cluster.depth() == 0


def test_beat_embedded_in_a_worker_fires_and_sees_edits_from_another_process(cluster):
    cluster.write_app("""
        @app.task
        def work():
            return "done"
    """)
    save(cluster, "edited", Every(hours=1))
    worker = cluster.worker("-B", "--scheduler", "celery_tempus.Scheduler", concurrency=1)
    worker.wait_for_log("Declared jobs")
    save(cluster, "edited", Every(seconds=1))
    assert cluster.wait_for_runs("edited", "succeeded", count=2)[0].result == "done"
    assert worker.stop() == 0
    wait_for(lambda: not worker.children(), "the embedded beat to end")
    assert "Traceback" not in worker.log


def test_stale_runs_expire_while_the_worker_is_down_and_fresh_ones_carry_their_header(cluster):
    cluster.write_app("""
        @app.task(bind=True)
        def work(self):
            note("worked", tenant=self.request.get("tenant"))

        options = {"expires": 600, "headers": {"tenant": "acme"}}
        app.conf.beat_schedule = {"hourly": {"task": "shop.work", "schedule": 3600, "options": options}}
    """)
    beat = cluster.beat()
    cluster.worker(pool="solo").stop()
    beat.wait_for_log("Declared jobs")
    cluster.move_clock(3600)
    (stale,) = cluster.wait_for_runs("hourly", "queued")
    cluster.move_clock((next_run_at(cluster, "hourly") - cluster.tempus.store.now()).total_seconds())
    cluster.wait_for_runs("hourly", count=2)
    cluster.worker(pool="solo")

    (fresh,) = cluster.wait_for_runs("hourly", "succeeded")
    assert [run.id for run in cluster.wait_for_runs("hourly", "missed")] == [stale.id]
    assert "expired" in cluster.tempus.runs.get(stale.id).reason
    assert [(entry["task_id"], entry["tenant"]) for entry in cluster.ledger()] == [(fresh.id, "acme")]
