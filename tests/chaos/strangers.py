"""Faults that bring strangers: workers that take the fleet's messages and cannot claim them."""

import time
from contextlib import contextmanager, suppress

from tests.chaos.fleet import OWN_QUEUES, worker_name
from tests.chaos.processes import away, expect
from tests.chaos.workload import QUEUES

_TIME_TO_STOP = 20


def visit(storm, hold, guest, app):
    with visiting(storm, QUEUES, app):
        time.sleep(2 * hold)


def roll_back(storm, hold, *places):
    """Plain workers replace all the others and are replaced again, each time with an overlap."""
    with visiting(storm, QUEUES, "plain", "silent") as visitors:
        with away(storm, "stop", *places):
            until_one_runs(storm, visitors)
            time.sleep(hold)
        time.sleep(1)


def lose_the_store(storm, hold, place):
    """The only worker of a tracked queue comes back with a store that it cannot open."""
    with away(storm, "stop", place), visiting(storm, [OWN_QUEUES[place]], "no_store") as visitors:
        until_one_runs(storm, visitors)
        time.sleep(hold)


def until_one_runs(storm, visitors):
    def has_run():
        time.sleep(0.5)  # the ledger is long
        return any(line["worker"] in visitors for line in storm.cluster.ledger("start"))

    expect(storm, has_run, f"a task to run on {' or '.join(visitors)}")


@contextmanager
def visiting(storm, queues, *apps):
    """One worker of each app consumes these queues meanwhile. Gives their names."""
    with storm.tracking.left_alone(queues), storm.harming("stranger", *queues):
        visitors = [storm.fleet.start_stranger(app, queues) for app in apps]
        yield [worker_name(process) for process in visitors]
        for process in visitors:
            with storm.harming("stop", worker_name(process)):
                with suppress(AssertionError):  # how stock Celery stops is not on trial
                    process.stop(_TIME_TO_STOP)
                process.kill()
