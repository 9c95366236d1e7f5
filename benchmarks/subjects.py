"""How to fill and start each scheduler that is measured."""

import os
import sys
import time
from typing import NamedTuple

import sqlalchemy as sa

from benchmarks.bench import connect
from benchmarks.peers import Jobs
from tests.support.waiting import wait_for

TICK = "tick0"
OURS = "celery_tempus.Scheduler"
RECEIVERS = """
from celery.signals import after_task_publish, before_task_publish

@before_task_publish.connect
def add_a_trace(headers, **_):
    headers["traceparent"] = os.urandom(16).hex()

@after_task_publish.connect
def end_the_trace(**_):
    pass
"""


class Subject(NamedTuple):
    module: str
    scheduler: str | None
    database: str | None
    # A guess at the time to store jobs and start on them. A burst that comes too soon is set up again.
    setup_s: float
    setup_per_job_s: float
    is_slow: bool = False
    replicas: int = 1
    source: str = ""  # more for the app

    def install(self, cluster, *groups):
        """Write the app and store the jobs. Returns the seconds that storing took."""
        source = f"from benchmarks.peers import {self.module} as peer\n"
        source += f"peer.configure(app, {cluster.database_url!r})\n"
        source += "@app.task(name='noop')\ndef noop(name): pass\n"
        cluster.write_app(source + self.source, tempus=False)
        script = f"""
            import time
            from benchmarks.peers import Jobs
            from shop import app, peer
            peer.prepare(app)
            started = time.perf_counter()
            for jobs in {list(groups)!r}:
                peer.store(app, jobs)
            print(time.perf_counter() - started)
        """
        return float(cluster.python(script, timeout=600))

    def start(self, cluster, python=sys.executable):
        scheduler = ("-S", self.scheduler) if self.scheduler else ()
        return cluster.spawn("beat", "-m", "celery", "-A", "shop", "beat", *scheduler, python=python)


SUBJECTS = {
    "tempus-postgresql": Subject("tempus", OURS, "postgresql", 3.5, 0.00015),
    "tempus-tracked": Subject("tempus", OURS, "postgresql", 3.5, 0.00015),
    "tempus-sqlite": Subject("tempus", OURS, "sqlite", 3.5, 0.00015),
    "tempus-mariadb": Subject("tempus", OURS, "mariadb", 3.5, 0.0003),
    "tempus-signals": Subject("tempus", OURS, "postgresql", 3.5, 0.00015, source=RECEIVERS),
    "tempus-2-replicas": Subject("tempus", OURS, "postgresql", 4, 0.00015, replicas=2),
    "tempus-3-replicas": Subject("tempus", OURS, "postgresql", 4.5, 0.00015, replicas=3),
    "redbeat": Subject("redbeat", "redbeat.RedBeatScheduler", None, 2.5, 0.00002),
    "stock": Subject("stock", None, None, 2.5, 0.0003, True),
    "django-celery-beat": Subject(
        "django_beat", "django_celery_beat.schedulers:DatabaseScheduler", "postgresql", 3.5, 0.0005, True
    ),
    "sqlalchemy-celery-beat": Subject(
        "sqlalchemy_beat",
        "sqlalchemy_celery_beat.schedulers:DatabaseScheduler",
        "postgresql",
        3.5,
        0.0005,
        True,
    ),
}


def python_with_extras():
    """Flower and the other extras are kept out of this environment, where every peer would import them."""
    return os.path.abspath(os.environ.get("FLOWER_PYTHON", sys.executable))


def wait_for_replicas(cluster, count):
    query = sa.text("SELECT count(*) FROM tempus_replicas")
    with connect(cluster.database_url) as connection:
        wait_for(lambda: connection.scalar(query) == count, "every replica to check in", timeout=120)


def ticker():
    """One job of every whole second."""
    return Jobs("tick", 1, 1, int(time.time()))


def time_first_firing(observer, start):
    """Start beat while the job of every second is overdue. Returns the process and the seconds it needed."""
    time.sleep(1)
    started = time.time()
    beat = start()
    return beat, observer.first(TICK, after=started, timeout=120) - started
