"""A smoke test on pytest-celery's setup and nodes, with local processes where it has containers."""

from pytest_celery import (
    CeleryBrokerCluster,
    CeleryTestBroker,
    CeleryTestNode,
    CeleryTestSetup,
    CeleryTestWorker,
    CeleryWorkerCluster,
)

APP = """
@scheduled(Every(seconds=1), name="tick")
@app.task
def tick():
    return current_run().worker
"""


class LocalContainer:
    """As much of a container as a node asks for."""

    def __init__(self, start, ready_when):
        self._start, self._ready_when = start, ready_when
        self._process = start()

    @property
    def name(self):
        return self._process.name

    @property
    def status(self):
        return "running" if self._process.alive else "exited"

    def ready(self):
        self._process.wait_for_log(self._ready_when)
        return True

    def logs(self):
        return self._process.log

    def kill(self, signal):
        assert signal == "SIGKILL"
        self._process.kill()

    def restart(self, timeout):
        self._process.kill()
        self._process = self._start()

    def reload(self):
        """Its status is never stale."""


class LocalBroker:
    def __init__(self, cluster):
        self._app = cluster.app
        self.celeryconfig = {"url": cluster.broker_url, "host_url": cluster.broker_url}

    def ready(self):
        with self._app.connection_for_write() as connection:
            return connection.ensure_connection(max_retries=0).connected


def test_a_job_keeps_running_across_a_killed_beat(cluster):
    cluster.write_app(APP)
    brokers = CeleryBrokerCluster(CeleryTestBroker(LocalBroker(cluster)))
    config = CeleryTestSetup.config({"celery_broker_cluster_config": brokers.config()})
    assert config["broker_url"] == cluster.app.conf.broker_url
    container = LocalContainer(lambda: cluster.worker(concurrency=1, wait=False), " ready.")
    workers = CeleryWorkerCluster(CeleryTestWorker(container, cluster.app))
    setup = CeleryTestSetup(workers, brokers, None, cluster.app)
    assert setup.ready(control=True)

    beat = CeleryTestNode(LocalContainer(cluster.beat, "Declared jobs"))
    assert beat.ready()
    setup.worker.assert_log_exists("succeeded")
    beat.kill()
    assert beat.container.status == "exited"
    before = len(cluster.tempus.runs.list(job="tick"))
    beat.restart()

    runs = cluster.wait_for_runs("tick", "succeeded", count=before + 1)
    assert {run.result for run in runs} == {"worker1@localhost"}
    assert len({run.planned_at for run in runs}) == len(runs)
