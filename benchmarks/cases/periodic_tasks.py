"""100,000 rows of django-celery-beat that are not due, and one of every second, as a live source."""

import time

import psutil
import sqlalchemy as sa

from benchmarks.bench import connect
from benchmarks.counting import waits
from benchmarks.observer import Observer
from benchmarks.peers import DAY, Jobs
from benchmarks.subjects import OURS, SUBJECTS, TICK, ticker
from tests.support.waiting import wait_for

TASKS = "django_celery_beat_periodictask"
NOTE_CHANGE = "UPDATE django_celery_beat_periodictasks SET last_update = clock_timestamp()"
CHANGES = {
    "save_s": f"UPDATE {TASKS} SET enabled = false, date_changed = now() WHERE name = :name",
    "bulk_update_s": f"UPDATE {TASKS} SET enabled = false WHERE name = :name",
}
SETTLED_AFTER = 17  # a new leader looks through all jobs for runs to write back, for 15 s


def run(bench):
    idle = Jobs("idle", bench.size(100_000), DAY, int(time.time()) + DAY // 2)
    for name in bench.subjects("tempus-postgresql"):
        with bench.cell(name, timeout=900) as record, bench.cluster("postgresql") as cluster:
            SUBJECTS["django-celery-beat"].install(cluster, idle, ticker())
            observer, started = Observer(cluster), time.time()
            beat = cluster.beat("-l", "warning", scheduler=OURS)
            with connect(cluster.database_url) as connection:
                observer.first(TICK)
                # The rows become jobs from the last to the first.
                wait_for(lambda: cluster.tempus.jobs.get(idle.names[0]), "the jobs", timeout=1800)
                record(first_load_s=time.time() - started)
                connection.exec_driver_sql("VACUUM ANALYZE")
                time.sleep(SETTLED_AFTER)
                process = psutil.Process(beat.pid)
                process.cpu_percent()
                time.sleep(bench.size(10, least=3))
                record(cpu_percent=process.cpu_percent(), rss_mb=process.memory_info().rss / 1e6)

                since, names = time.time(), iter(idle.names)
                for measure, statement in [*CHANGES.items()] * (bench.repeats + 1):
                    record(**{measure: _time_change(cluster, connection, statement, next(names))})
                    time.sleep(3)
                record(reload_late_s=max(waits(observer.times(TICK), 1, since, time.time() - 1)))


def _time_change(cluster, connection, statement, name):
    connection.execute(sa.text(statement), {"name": name})
    connection.exec_driver_sql(NOTE_CHANGE)
    started = time.time()
    wait_for(lambda: cluster.tempus.jobs.get(name).paused, "the change")
    return time.time() - started
