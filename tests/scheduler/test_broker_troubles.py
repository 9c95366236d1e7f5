from celery_tempus.broker.connection import Broker
from celery_tempus.context import Context
from celery_tempus.engine.cluster import alerts
from celery_tempus.monitoring.alert_monitor import AlertMonitor
from celery_tempus.scheduler.unserved_queues import note_unserved_queues
from tests.scheduler.stepping import save
from tests.support.waiting import wait_for

TASKS = """
    @app.task(name="shop.work", acks_late=True)
    def work(wait=False):
        note("started")
        if wait:
            wait_until_released("work")
"""


def test_a_misspelt_queue_raises_no_worker_until_it_has_one(cluster, start_beat, cleanup):
    cluster.write_app(TASKS, tempus=False)
    beat = start_beat()
    context = Context.of(beat.app)
    broker, monitor = Broker(beat.app), AlertMonitor(context)
    cleanup.callback(broker.close)

    def look():
        beat.work()
        note_unserved_queues(context, broker)
        monitor.check()
        return [alert.subject for alert in beat.store.read(alerts.open_alerts) if alert.kind == "no_worker"]

    save(cluster, "job", None, queue="emial")
    cluster.tempus.jobs.run("job")
    assert look() == []
    beat.work_at(beat.store.now() + context.settings.alert_after)
    assert look() == ["emial"]
    cluster.worker("-Q", "emial", pool="solo")
    wait_for(lambda: cluster.ledger("started"))
    assert look() == []


def test_a_worker_outlives_redis_going_down_while_it_holds_unacknowledged_messages(cluster):
    cluster.write_app(TASKS)
    worker = cluster.worker()
    for _ in range(3):
        cluster.app.send_task("shop.work", [True])
    worker.wait_for_log("received", count=3)
    cluster.broker_server.stop()
    worker.wait_for_log("Cannot connect")
    cluster.broker_server.start()
    cluster.release("work")
    sent = cluster.app.send_task("shop.work")
    worker.wait_until(lambda: sent.id in [entry["task_id"] for entry in cluster.ledger()], "a new task")
    assert "Unrecoverable" not in worker.log
