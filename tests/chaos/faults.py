"""The faults. Each harms its targets, holds for a while and heals them; it has them to itself meanwhile."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from kombu.exceptions import OperationalError

from tests.chaos import edits, gathering, strangers
from tests.chaos.fleet import BEATS, WORKERS
from tests.chaos.processes import abandon, freeze, kill, kill_child, scale_to_zero, sqlite_locked, stop
from tests.chaos.workload import JOBS, LEASE, QUEUES

LEADER = "leader"  # stands for whichever beat leads when the fault comes
GUEST = "guest"  # one visiting worker at a time
LONGEST_HOLD = LEASE * 0.4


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
    with sqlite_locked(storm):
        time.sleep(hold)


def fail_over(storm, hold, server):
    with storm.harming("read-only", server), storm.servers[server].read_only(storm.cluster.database_url):
        time.sleep(hold)


def alarm(storm, hold, server):
    with storm.harming("alarm", server), storm.servers[server].memory_alarm():
        time.sleep(LEASE + hold)  # several times as long as beat waits for an answer


def alarm_while_plain(storm, hold, server, guest):
    """No claim would stop a copy of a message that was blocked and is delivered later."""
    with strangers.visiting(storm, QUEUES, "plain") as visitors:
        strangers.until_one_runs(storm, visitors)
        alarm(storm, hold, server)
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
    """Deliver the latest sealed messages once more, as a broker may."""
    with storm.harming("repeat", server), storm.cluster.app.connection_for_write() as connection:
        producer = connection.Producer()
        for message in storm.cluster.ledger("message")[-12:]:
            if gathering.is_sealed(message):
                with suppress(OperationalError):
                    producer.publish(base64.b64decode(message["body"]), **message["options"], retry=True)


class Kind(NamedTuple):
    act: object
    choices: list[tuple[str, ...]]  # of targets
    weight: float = 2


def kinds_for(database, broker):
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
        "dead-machine": Kind(abandon, workers, 1),
        "scale-to-zero": Kind(scale_to_zero, [("broker", *WORKERS)], 0.5),
        "plain-worker": Kind(partial(strangers.visit, app="plain"), [(GUEST,)], 1),
        "silent-plain-worker": Kind(partial(strangers.visit, app="silent"), [(GUEST,)], 1),
        "worker-of-another-store": Kind(partial(strangers.visit, app="other_store"), [(GUEST,)], 1),
        "worker-without-its-store": Kind(strangers.lose_the_store, [("solo",)], 0.5),
        "roll-back": Kind(strangers.roll_back, [tuple(WORKERS)], 0.5),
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
    if broker == "rabbitmq":
        kinds["alarm"] = Kind(alarm, [("broker",)], 1)
        kinds["alarm-while-plain"] = Kind(alarm_while_plain, [("broker", GUEST)], 1)
    if database == "sqlite":
        return kinds | {"lock-database": Kind(lock, [("database",)])}
    return kinds | {
        "restart-database": Kind(restart, [("database",)], 1),
        "kill-database": Kind(crash, [("database",)], 1),
        "cut-database": Kind(cut, [("database",)], 3),
        "read-only-failover": Kind(fail_over, [("database",)]),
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
