"""The faults. Each harms its targets, holds for a while and heals them; it has them to itself meanwhile."""

import os
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

import psutil
from kombu.exceptions import OperationalError

from tests.chaos import edits
from tests.chaos.fleet import BEATS, PATIENCE, WORKERS
from tests.chaos.records import Violation
from tests.chaos.workload import JOBS, LEASE

LEADER = "leader"  # stands for whichever beat leads when the fault comes
LONGEST_HOLD = LEASE * 0.4


def kill(storm, hold, *places):
    _replace(storm, hold, places, "kill", lambda process: process.kill())


def stop(storm, hold, *places):
    def warmly(process):
        try:
            process.stop(PATIENCE)
        except AssertionError:
            storm.fleet.crashes.append(Violation("crashes", f"{process.name} did not exit on SIGTERM"))
        process.kill()

    _replace(storm, hold, places, "stop", warmly)


def _replace(storm, hold, places, action, end):
    with storm.harming(action, *(place for place in places if place in BEATS)):
        for place in places:
            with storm.harming(action, *([] if place in BEATS else [storm.fleet.name_of(place)])):
                end(storm.fleet[place])
        time.sleep(hold)
        storm.fleet.start(*places)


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


def restart(storm, hold, server):
    with storm.harming("stop", server):
        storm.servers[server].stop()
        time.sleep(hold)
        storm.servers[server].start()


def crash(storm, hold, server):
    with storm.harming("kill", server):
        storm.servers[server].kill()
        time.sleep(hold)
        storm.servers[server].start()


def cut(storm, hold, server):
    with storm.harming("cut", server):
        storm.servers[server].cut_connections()


def lock(storm, hold, server):
    path = storm.engine.url.database
    with storm.harming("lock", server), closing(sqlite3.connect(path, timeout=PATIENCE)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        time.sleep(hold)


def flush(storm, hold, server, place):
    """The worker is frozen meanwhile, so that there are messages to lose."""
    with ThreadPoolExecutor() as pool:
        frozen = pool.submit(freeze, storm, LONGEST_HOLD, place)
        time.sleep(LONGEST_HOLD / 2)
        with storm.harming("flush", server):
            storm.servers[server].flush()
        frozen.result()


def repeat(storm, hold, server):
    """Deliver the latest messages once more, as a broker may."""
    with storm.harming("repeat", server), storm.cluster.app.connection_for_write() as connection:
        producer = connection.Producer()
        for message in storm.cluster.ledger("message")[-12:]:
            route = {name: message[name] for name in ("exchange", "routing_key", "headers")}
            with suppress(OperationalError):
                producer.publish(message["body"], **route, serializer="json", retry=True)


class Kind(NamedTuple):
    act: object
    choices: list[tuple[str, ...]]  # of targets
    weight: int = 2


def kinds_for(database):
    beats, workers = [(place,) for place in BEATS], [(place,) for place in WORKERS]
    scheduled = [(name,) for name, (rule, _) in JOBS.items() if rule.period]
    kinds = {
        "kill-beat": Kind(kill, beats),
        "kill-leader": Kind(kill, [(LEADER,)]),
        "kill-all-beats": Kind(kill, [BEATS], 1),
        "freeze-beat": Kind(freeze, [*beats, (LEADER,)], 4),
        "stop-beat": Kind(stop, [*beats, (LEADER,)]),
        "kill-worker": Kind(kill, workers, 3),
        "kill-pool-process": Kind(kill_child, [("prefork",)], 1),
        "freeze-worker": Kind(freeze, workers, 3),
        "stop-worker": Kind(stop, workers),
        "restart-broker": Kind(restart, [("broker",)], 1),
        "kill-broker": Kind(crash, [("broker",)], 1),
        "flush-broker": Kind(flush, [("broker", "solo")]),
        "cut-broker": Kind(cut, [("broker",)]),
        "repeat-messages": Kind(repeat, [("broker",)]),
        "save": Kind(edits.save, scheduled),
        "pause": Kind(edits.pause_a_while, scheduled),
        "run-now": Kind(edits.run_now, scheduled),
        "backfill": Kind(edits.backfill, [("every",), ("side",), ("punctual",), ("queued",), ("parent",)]),
    }
    if database == "sqlite":
        return kinds | {"lock-database": Kind(lock, [("database",)])}
    return kinds | {
        "restart-database": Kind(restart, [("database",)], 1),
        "kill-database": Kind(crash, [("database",)], 1),
        "cut-database": Kind(cut, [("database",)], 3),
    }


class Fault(NamedTuple):
    kind: str
    targets: tuple[str, ...]
    hold: float
    wait: float  # before it, as a share of the storm's pace


def draw(kinds, count, random):
    """Every kind once, then by weight."""
    names = random.sample(list(kinds), len(kinds))[:count]
    names += random.choices(list(kinds), [kind.weight for kind in kinds.values()], k=count - len(names))
    return [
        Fault(
            name,
            random.choice(kinds[name].choices),
            random.uniform(0.2, LONGEST_HOLD),
            random.choice((0.05, 0.5, 1, 1.5, 1.95)),
        )
        for name in names
    ]
