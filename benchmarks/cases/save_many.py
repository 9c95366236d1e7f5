"""Storing many jobs: `save_many`, which validates them, against the peers' bare bulk inserts."""

import time

from benchmarks.peers import DAY, Jobs
from benchmarks.subjects import SUBJECTS


def run(bench):
    jobs = Jobs("job", bench.size(100_000), DAY, int(time.time()) + DAY // 2)
    for name in bench.subjects("tempus-postgresql", "sqlalchemy-celery-beat", "django-celery-beat"):
        with bench.cell(name) as record:
            for _ in range(bench.slow_repeats):
                with bench.cluster("postgresql") as cluster:
                    record(store_s=SUBJECTS[name].install(cluster, jobs), count=jobs.count)
