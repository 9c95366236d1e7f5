"""What the replicas show of themselves: in the store, in the log and on Redis."""

import logging
from queue import SimpleQueue

from celery_tempus.engine.cluster import leader, replicas
from tests.support.waiting import wait_for

CHANNEL = "tempus_sync"


def members(cluster):
    """Oldest first."""
    return cluster.tempus.store.read(replicas.live)


def leader_of(cluster):
    return cluster.tempus.store.read(leader.current)


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


def listen(beat):
    """Start a stepped beat's threads. Returns a function that says whether it was woken since last asked."""
    wakes = SimpleQueue()
    beat.replica.start(wake=lambda: wakes.put(True))

    def was_woken():
        return bool([wakes.get() for _ in range(wakes.qsize())])

    return was_woken


def work_until(condition, what, *beats):
    __tracebackhide__ = True

    def holds():
        for beat in beats:
            beat.work()
        return condition()

    return wait_for(holds, what)


def pass_time(cluster, seconds, *beats):
    """In steps short enough that these beats see no outage. Any other beat stays silent."""
    for _ in range(seconds):
        cluster.move_clock(1.01)
        for beat in beats:
            beat.store.clock.expire()
            beat.store.now()
            beat.work()
