from urllib.parse import urlsplit

import psutil
import redis

from celery_tempus import Job
from celery_tempus.engine.cluster import queues
from tests.support.waiting import wait_for

CONCURRENCY = 200
SOURCE = """
    @app.task(name="work")
    def work():
        note("start")
        while not os.path.exists("go"):
            time.sleep(0.2)
        return "done"
"""


def fire(cluster, prefix, count, queue):
    fields = {"task": "work", "schedule": {"every": 3600}, "options": {"queue": queue}}
    cluster.tempus.jobs.save_many([Job(name=f"{prefix}{number}", **fields) for number in range(count)])


def connections(process, url):
    port = urlsplit(url).port
    return sum(
        bool(link.raddr) and link.raddr.port == port for link in psutil.Process(process.pid).net_connections()
    )


def test_neither_beat_nor_a_gevent_worker_piles_up_connections(make_cluster, redis_server):
    cluster, backend = make_cluster(database="postgresql"), redis_server.new_broker()
    # With fewer connections than greenlets, redis-py refuses some of the results.
    cluster.write_app(
        SOURCE, result_backend=backend, result_backend_thread_safe=True, redis_max_connections=2 * CONCURRENCY
    )
    cluster.tempus.store.autocommit(queues.note_consumers, ["unserved"])
    beat, worker = cluster.beat(), cluster.worker(pool="gevent", concurrency=CONCURRENCY)
    fire(cluster, "served", 2 * CONCURRENCY, "celery")
    fire(cluster, "unserved", CONCURRENCY, "unserved")
    seen = []

    def watch(condition):
        seen.append([connections(worker, url) for url in (cluster.database_url, cluster.broker_url, backend)])
        return condition()

    cluster.move_clock(3601)
    wait_for(lambda: watch(lambda: len(cluster.ledger("start")) == CONCURRENCY), "every greenlet to be busy")
    (cluster.folder / "go").touch()
    wait_for(
        lambda: watch(lambda: len(cluster.ledger("start")) == 2 * CONCURRENCY), "every start", timeout=60
    )
    cluster.wait_for_runs(state="succeeded", count=2 * CONCURRENCY)

    to_database, to_broker, to_backend = map(max, zip(*seen, strict=True))
    assert 0 < to_database <= 5
    assert to_broker <= 15
    assert to_backend <= CONCURRENCY  # Celery's own pool, with at most one for each greenlet
    assert len(cluster.ledger("start")) == 2 * CONCURRENCY
    assert cluster.depth("unserved") == CONCURRENCY
    assert connections(beat, backend) == 0  # so it has subscribed to no result
    with redis.Redis.from_url(backend) as client:
        wait_for(lambda: len(client.keys("celery-task-meta-*")) == 2 * CONCURRENCY, "every result")
