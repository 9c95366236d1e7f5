"""Real beats and workers of 0.1.0 write a store, and this release takes it over with work in flight."""

import json
from collections import Counter
from datetime import timedelta
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest

from celery_tempus.engine.access import api_keys
from tests.cli.terminal import Terminal
from tests.support.driver import Driver
from tests.support.history import ROOT
from tests.support.waiting import wait_for
from tests.upgrade import programs

ALL_QUEUES = ("-Q", "celery,idle,unknown")
IN_THE_BROKER = ("queued job", "queued one-shot", "queued call", "sent")
FLEETS = pytest.mark.parametrize(
    ("broker", "database"), [("redis", "sqlite"), ("rabbitmq", "postgresql"), ("redis", "mariadb")]
)


class OldFleet:
    """A beat and a worker of 0.1.0, with runs in every state. `cluster.tempus` would upgrade their store."""

    def __init__(self, cluster, old_code):
        self.cluster, self._code, self.env = cluster, old_code, {"PYTHONPATH": str(old_code)}
        cluster.write_app(programs.APP, tempus_worker_lease=8)
        self.beat = cluster.beat(env=self.env)
        self.worker = cluster.worker(pool="threads", concurrency=4, env=self.env)
        filled = json.loads(cluster.python(programs.FILL, self.env))
        self.runs, self.key = filled["runs"], filled["key"]
        self.stored = json.loads(cluster.python(programs.READ, self.env))
        assert set(self.releases().values()) == {"old"}

    def releases(self):
        """Which code each process has really imported, by its id."""
        names = {self._code: "old", ROOT: "new"}
        return {
            entry["pid"]: names[Path(entry["code"]).parents[1]] for entry in self.cluster.ledger("imported")
        }

    def starts(self, run_id):
        return [entry["attempt"] for entry in self.cluster.ledger("start") if entry["task_id"] == run_id]

    def check_that_all_opens_whole(self):
        now = json.loads(self.cluster.python(programs.READ))
        assert as_far_as(self.stored, now) == self.stored
        assert self.cluster.tempus.store.read(api_keys.recognise, self.key).project == "billing"

    def finish_the_work_in_flight(self, running_takes):
        cluster, tempus = self.cluster, self.cluster.tempus
        (replay,) = tempus.dlq.replay([self.runs["dead"]])
        attempts = {"retrying": [1, 2], "queued call": [1, 2], "running": running_takes}
        expected = {name: attempts.get(name, [1]) for name in self.runs}
        states = dict.fromkeys(self.runs, "succeeded") | {"dead": "failed"}

        def have_ended():
            found = {name: tempus.runs.get(run_id) for name, run_id in self.runs.items()}
            left = [run for name, run in found.items() if run.state != states[name]]
            if left and all(run.state == "pending" and run.due_at > tempus.store.now() for run in left):
                cluster.move_clock(3600)
            return not left

        assert replay.wait(60) == 7
        wait_for(have_ended, "the work in flight to end", timeout=90)
        assert {name: self.starts(run_id) for name, run_id in self.runs.items()} == expected
        first, later = (tempus.runs.get(self.runs[name]) for name in ("succeeded", "pending"))
        assert later.result == tempus.runs.get(self.runs["queued one-shot"]).result == first.result
        assert tempus.runs.list(job="paused") == []


def as_far_as(old, new):
    """`new` without the fields that `old` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old.keys() & new.keys()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [*map(as_far_as, old, new)]
    return new


@pytest.fixture
def old(make_cluster, old_code, broker, database):
    return OldFleet(make_cluster(broker, database), old_code)


@FLEETS
def test_an_upgrade_with_everything_stopped(old):
    cluster = old.cluster
    old.beat.stop()
    old.worker.kill()

    old.check_that_all_opens_whole()
    assert cluster.depth("idle") + cluster.depth("unknown") == len(IN_THE_BROKER)
    cluster.release("hold")
    cluster.beat()
    cluster.worker(*ALL_QUEUES)

    old.finish_the_work_in_flight(running_takes=[1, 2])
    check_files(old)


def check_files(old):
    """The files that 0.1.0 exported give a new store the same jobs and dead letters."""
    folder = old.cluster.folder
    url = f"sqlite:///{folder / 'other.sqlite3'}"
    cli = Terminal(url)
    cli("projects add billing --base-url http://127.0.0.1:1")
    cli(f"sync {folder / 'jobs.yaml'}")
    cli(f"dlq import {folder / 'letters.jsonl'}")
    with Driver(url) as other:
        assert [job.to_data() for job in other.jobs] == [job.to_data() for job in old.cluster.tempus.jobs]
        (letter,) = other.dlq.list()
        letter, original = other.runs.get(letter.id), old.cluster.tempus.runs.get(old.runs["dead"])
        assert (letter.id, letter.args, letter.attempts) == (original.id, [7], original.attempts)


@FLEETS
def test_a_rolling_upgrade(old):
    cluster = old.cluster
    cluster.python(programs.START_TICKING, old.env)

    def wait_for_ticks_on(*releases):
        before = len(cluster.ledger("start"))

        def have_run():
            by_pid = old.releases()
            return {by_pid[entry["pid"]] for entry in cluster.ledger("start")[before:]} >= set(releases)

        wait_for(have_run, f"ticks on workers: {releases}", timeout=60)

    calls = []

    def call(env=None):
        calls.extend(cluster.python(programs.CALL, env).split())
        runs = cluster.tempus.runs
        wait_for(
            lambda: {runs.get(run_id).state for run_id in calls} == {"succeeded"}, "the calls", timeout=90
        )

    wait_for_ticks_on("old")
    old.check_that_all_opens_whole()  # and upgrades the store under the old beat and worker
    wait_for_ticks_on("old")
    call()

    cluster.worker(pool="threads")
    wait_for_ticks_on("old", "new")
    call()

    new_beat = cluster.beat()
    new_beat.wait_for_log("beat: Starting")
    wait_for_ticks_on("old", "new")

    old.beat.stop()
    new_beat.wait_for_log("Sending due task tick")
    wait_for_ticks_on("old", "new")

    cluster.release("hold")
    old.worker.stop()
    wait_for_ticks_on("new")
    call(old.env)  # a web process that is replaced last
    ticks = [run for job in programs.TICKS for run in stop_ticking(cluster, job)]
    started = Counter(entry["task_id"] for entry in cluster.ledger("start"))
    assert started - Counter(old.runs.values()) == Counter([run.id for run in ticks] + calls)

    cluster.worker("-Q", "idle,unknown", pool="threads")
    old.finish_the_work_in_flight(running_takes=[1])


def stop_ticking(cluster, job):
    """Returns the job's runs, having seen that each instant has one and that it has succeeded."""
    cluster.tempus.jobs.pause(job)
    history = partial(cluster.tempus.runs.list, job=job, limit=None)
    wait_for(lambda: {run.state for run in history()} == {"succeeded"}, "every tick to succeed", timeout=90)
    instants = sorted(run.planned_at for run in history())
    assert {later - earlier for earlier, later in pairwise(instants)} == {timedelta(seconds=1)}
    return history()
