"""Prints the CPU time that beat takes for a burst, under the Celery of the Python that runs it."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import celery
import kombu

from tests.scheduler.bursts import save_burst
from tests.scheduler.stepping import SteppedBeat
from tests.support.cluster import Cluster
from tests.support.servers import Redis

JOBS = 5000
ROUNDS = 5


def cpu_seconds():
    with TemporaryDirectory() as folder, Redis() as redis:
        store = f"sqlite:///{folder}/store.sqlite3"
        with Cluster(Path(folder), redis.new_broker(), store, redis) as cluster:
            beat = SteppedBeat(cluster, {}, {})
            beat.work()
            instant = save_burst(cluster, JOBS)
            began = time.process_time()
            beat.work_at(instant)
            while cluster.depth() < JOBS:
                beat.work()
            spent = time.process_time() - began
            beat.stop()
            return spent


if __name__ == "__main__":
    rounds = sorted(cpu_seconds() for _ in range(ROUNDS))
    print(
        f"Celery {celery.__version__}, kombu {kombu.__version__}: {median(rounds):.2f} s of CPU "
        f"for {JOBS} jobs ({rounds[0]:.2f} to {rounds[-1]:.2f})"
    )
