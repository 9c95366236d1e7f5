import socket
import time

from tests.deployment.asking import fetch, scrape
from tests.support.ports import HOST
from tests.support.waiting import wait_for

TICK = """
    @scheduled(Every(seconds=1), name="tick")
    @app.task
    def tick(): ...
"""


def test_outages_fail_readiness_and_only_a_stall_fails_liveness(make_cluster, free_port):
    cluster = make_cluster(database="postgresql", private=True)
    cluster.write_app(TICK)
    patient, impatient, metrics = free_port(), free_port(), free_port()
    cluster.beat(env={"TEMPUS_PROBE_PORT": str(patient), "TEMPUS_METRICS_PORT": str(metrics)})
    cluster.beat(env={"TEMPUS_PROBE_PORT": str(impatient), "TEMPUS_PROBE_TIMEOUT": "2"})

    def statuses(path):
        return [fetch(port, path)[0] for port in (patient, impatient)]

    def wait_until_well():
        wait_for(lambda: statuses("/ready") == [200, 200] and scrape(metrics)["tempus_up"], "recovery")

    wait_until_well()
    assert statuses("/metrics") == [404, 404]

    cluster.database_server.freeze()
    wait_for(lambda: scrape(metrics) == {"tempus_up": 0}, "a scrape to give up")
    wait_for(lambda: statuses("/live") == [200, 503], "the stall to be noticed")
    cluster.database_server.thaw()
    wait_until_well()

    cluster.broker_server.kill()
    wait_for(lambda: fetch(patient, "/ready") == (503, "The broker is not available.\n"))
    assert fetch(patient, "/live")[0] == 200
    cluster.broker_server.start()
    wait_until_well()

    cluster.database_server.stop()
    wait_for(lambda: fetch(impatient, "/ready") == (503, "The database is not usable.\n"))
    past_its_timeout = time.monotonic() + 2.5
    wait_for(lambda: time.monotonic() > past_its_timeout and statuses("/live") == [200, 200])
    assert scrape(metrics) == {"tempus_up": 0}


def test_beat_schedules_without_the_extra_and_without_its_port(cluster, free_port, cleanup):
    taken = cleanup.enter_context(socket.create_server((HOST, free_port()))).getsockname()[1]
    source = """
    import sys
    sys.modules["prometheus_client"] = None  # as if it were not installed
    """
    cluster.write_app(TICK + source, tempus_metrics_port=free_port(), tempus_probe_port=taken)
    beat = cluster.beat()
    cluster.wait_for_runs("tick", "sent")
    assert "pip install prometheus-client" in beat.log
    assert f"tempus_probe_port: cannot listen on {HOST} port {taken}" in beat.log
    assert "Traceback" not in beat.log


def test_prometheus_is_loaded_only_for_its_port_and_closing_frees_the_port(cluster, free_port):
    cluster.write_app()
    printed = cluster.python(f"""
        import socket, sys
        from celery import Celery
        from shop import Scheduler, app

        with_port = Celery("shop", broker=app.conf.broker_url)
        with_port.conf.tempus_database_url = app.conf.tempus_database_url
        with_port.conf.tempus_metrics_port = {free_port()}
        for each in (app, with_port):
            scheduler = Scheduler(each)
            scheduler.tick()
            scheduler.close()
            print("prometheus_client" in sys.modules)
        socket.create_server(({HOST!r}, with_port.conf.tempus_metrics_port)).close()
    """)
    assert printed.split() == ["False", "True"]
