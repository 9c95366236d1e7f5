"""Faults of the fleet's own beats and workers."""

import os
import signal
import sqlite3
import time
from contextlib import closing, contextmanager, nullcontext, suppress

import psutil

from tests.chaos.fleet import BEATS, PATIENCE, WORKERS
from tests.chaos.records import Violation
from tests.chaos.workload import LEASE, RARE_QUEUE
from tests.support.waiting import wait_for


def kill(storm, hold, *places):
    with away(storm, "kill", *places):
        time.sleep(hold)


def stop(storm, hold, *places):
    with away(storm, "stop", *places):
        time.sleep(hold)


@contextmanager
def away(storm, action, *places):
    """Kill or stop these processes, and afterwards start others in their places."""
    with storm.harming(action, *(place for place in places if place in BEATS)):
        for place in places:
            with storm.harming(action, *([] if place in BEATS else [storm.fleet.name_of(place)])):
                if action == "stop":
                    _stop_warmly(storm, storm.fleet[place])
                storm.fleet[place].kill()
        yield
        storm.fleet.start(*places)


def _stop_warmly(storm, process):
    try:
        process.stop(PATIENCE)
    except AssertionError:
        storm.fleet.violations.append(Violation("crashes", f"{process.name} did not exit on SIGTERM"))


def kill_child(storm, hold, place):
    """Kill the pool process that began a body last, as the kernel does when memory runs out."""
    children = set(storm.fleet[place].children())
    pids = [entry["pid"] for entry in storm.cluster.ledger("start") if entry["pid"] in children]
    with storm.harming("kill-child", storm.fleet.name_of(place)), suppress(ProcessLookupError):
        for pid in pids[-1:]:
            os.kill(pid, signal.SIGKILL)
            with suppress(psutil.Error):
                psutil.Process(pid).wait(5)


def freeze(storm, hold, place):
    with storm.harming("freeze", storm.fleet.name_of(place)):
        storm.fleet[place].freeze()
        time.sleep(hold)
        storm.fleet[place].thaw()
    if place in WORKERS:
        time.sleep(LEASE * 0.3)  # two freezes with no renewal between them would add up to a lease


def abandon(storm, hold, place):
    """Its machine dies: it never answers again, and its sockets stay open until the storm is over."""
    with storm.harming("kill", storm.fleet.name_of(place)):
        # A dead machine holds no lock on a file, so the worker must not be caught with SQLite's.
        with nullcontext() if "database" in storm.servers else sqlite_locked(storm):
            storm.fleet[place].freeze()
        time.sleep(LEASE)
        storm.fleet.start(place)


def scale_to_zero(storm, hold, server, *places):
    """Workers start only when a queue is not empty, and the one message that would wake them vanishes."""

    def has_message():
        return storm.cluster.depth(RARE_QUEUE)

    with away(storm, "stop", *places):
        expect(storm, has_message, "a message for the workers that are gone")
        with storm.harming("flush", server), storm.cluster.app.connection_for_write() as connection:
            connection.default_channel.queue_purge(RARE_QUEUE)
        expect(storm, has_message, "the vanished message to be sent again, with no worker alive")


def expect(storm, condition, what):
    """The storm goes on if it does not happen, and fails at its end."""
    try:
        wait_for(condition, what, PATIENCE)
    except AssertionError as error:
        storm.fleet.violations.append(Violation("lost", str(error)))


@contextmanager
def sqlite_locked(storm):
    path = storm.engine.url.database
    with storm.harming("lock", "database"), closing(sqlite3.connect(path, timeout=PATIENCE)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield
