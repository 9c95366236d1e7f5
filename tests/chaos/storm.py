"""One storm: start everything, bring the faults, heal, let the runs finish, and gather the evidence."""

import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import sqlalchemy as sa

from tests.chaos import edits, gathering, workflows, workload
from tests.chaos.faults import LEADER
from tests.chaos.fleet import BEATS, WORKERS, Fleet
from tests.chaos.records import Edit, Evidence, Harm
from tests.chaos.tracking import Tracking
from tests.support.cluster import Cluster
from tests.support.servers import MariaDB, Postgres, RabbitMQ, Redis
from tests.support.waiting import wait_for

DATABASES = {"postgresql": Postgres, "mariadb": MariaDB, "sqlite": None}
BROKERS = {"redis": Redis, "rabbitmq": RabbitMQ}
TIME_TO_FINISH = 150  # a message that is lost again and again is resent ever more slowly


@contextmanager
def prepared(folder, database, broker, without=None):
    with ExitStack() as stack:
        servers = {"broker": stack.enter_context(BROKERS[broker]())}
        url = f"sqlite:///{folder / 'store.sqlite3'}"
        if DATABASES[database]:
            servers["database"] = stack.enter_context(DATABASES[database]())
            url = servers["database"].new_database()
        cluster = stack.enter_context(Cluster(folder, servers["broker"].new_broker(), url))
        workload.write_apps(cluster, without)
        storm = Storm(cluster, servers)
        storm.start(has_unique_key=without != "unique-key")
        with storm.tracking.restoring():
            yield storm


class Storm:
    def __init__(self, cluster, servers):
        self.cluster = cluster
        self.servers = servers
        self.engine = sa.create_engine(cluster.database_url, poolclass=sa.NullPool)
        self.harms = []
        self.fleet = Fleet(cluster, self.engine)
        self.tracking = Tracking(self.engine)
        self.jobs = cluster.tempus.jobs
        self.edits = []
        self._in_use = defaultdict(threading.Lock)

    def start(self, has_unique_key):
        self.jobs.save(workload.definition("linked"))  # makes the tables
        if not has_unique_key:
            self._drop_unique_key()
        # Workers first: until one is known on a queue, its runs are only `sent`.
        self.fleet.start(*WORKERS)
        asked = time.time()
        self.fleet.start(*BEATS)
        wait_for(lambda: self.jobs.get(workload.DECLARED), "the declared job")
        self.edits.append(Edit("resume", workload.DECLARED, asked, time.time()))
        asked = time.time()
        self.jobs.save_many(map(workload.definition, workload.JOBS))
        self.edits += [Edit("resume", job, asked, time.time()) for job in workload.JOBS]
        self.jobs.save(workflows.definition())
        wait_for(lambda: {"parent", "every"} <= self._jobs_claimed(), "runs")

    def _jobs_claimed(self):
        return {line["claim"]["job"] for line in self.cluster.ledger("start") if line["claim"]}

    def _drop_unique_key(self):
        with self.engine.begin() as connection:
            runs = sa.Table("tempus_runs", sa.MetaData(), autoload_with=connection)
            (key,) = (index for index in runs.indexes if index.columns.keys() == ["job", "instant"])
            key.drop(connection)

    @contextmanager
    def harming(self, action, *targets):
        began = time.time()
        yield
        self.harms.extend([Harm(action, target, began, time.time()) for target in targets])

    def rage(self, kinds, faults, pace, announce):
        """Faults come in their order, and overlap unless they share a target. Returns when all are healed."""
        due = time.monotonic()
        under_way = []
        with ThreadPoolExecutor(max_workers=32) as pool:
            for number, fault in enumerate(faults, 1):
                # Time spent waiting for a target is made up for, but not by a long volley.
                due = max(due, time.monotonic() - 2 * pace) + fault.wait * pace
                time.sleep(max(due - time.monotonic(), 0))
                targets = [(self.fleet.leader() or BEATS[0]) if t == LEADER else t for t in fault.targets]
                for target in targets:
                    self._in_use[target].acquire()
                announce(number, fault, targets)
                under_way.append(pool.submit(self._bring, kinds[fault.kind].act, fault.hold, targets))
                for place, process in self.fleet.processes.items():
                    if not process.alive and self._in_use[place].acquire(blocking=False):
                        under_way.append(pool.submit(self._bring, lambda *_: None, 0, [place]))
                for future in under_way:
                    if future.done():
                        future.result()
        for future in under_way:
            future.result()

    def _bring(self, act, hold, targets):
        try:
            for place in self.fleet.processes.keys() & targets:
                self.fleet.revive(place)
            act(self, hold, *targets)
        finally:
            for target in targets:
                self._in_use[target].release()

    def calm_down(self):
        # A pause would turn instants that are still owed into `missed` rows, and hide a stuck scheduler.
        healed = time.time()
        scheduled = [job for job, rule in workload.RULES.items() if rule.period]

        def has_caught_up():
            self._revive_all()
            jobs = (job for job in edits.insist(self.jobs.list) if job.name in scheduled)
            return all(job.next_run_at and job.next_run_at.timestamp() > healed for job in jobs)

        wait_for(has_caught_up, "planning to catch up after the storm", TIME_TO_FINISH)
        for job in scheduled:
            edits.switch(self, "pause", job)
        edits.insist(self.jobs.pause, workflows.JOB)
        with suppress(AssertionError):  # the checker names the runs that are left
            wait_for(self._is_quiet, timeout=TIME_TO_FINISH)

    def _revive_all(self):
        for place in self.fleet.processes:
            self.fleet.revive(place)

    def _is_quiet(self):
        self._revive_all()
        return not gathering.count_unfinished(self.engine) and not any(
            self.cluster.depth(queue) for queue in workload.QUEUES
        )

    def evidence(self):
        for process in self.cluster.processes:
            process.kill()  # so that the ledger and the rows describe the same moment
        rows = gathering.read_rows(self.engine)
        return Evidence(
            rules=workload.RULES,
            bodies=gathering.read_bodies(self.cluster.ledger(), rows),
            rows=rows,
            edits=self.edits,
            workflows=workflows.read(self.engine, self.cluster.ledger()),
            harms=self.harms,
            beats=BEATS,
            grace=workload.GRACE,
            messages=gathering.read_messages(self.cluster.ledger("message"), self.fleet.place_of_pid),
            tracked_again={queue: list(times) for queue, times in self.tracking.restored_at.items()},
            keeps_notes=isinstance(self.servers["broker"], Redis),
            green_workers=tuple(self.fleet.green_workers),
            has_one_writer="database" not in self.servers,
        )
