"""The beats and workers of a storm. Each has a place, which gets a new process when the old one ends."""

import threading

import sqlalchemy as sa

from tests.chaos.records import Violation
from tests.chaos.workload import RARE_QUEUE, SIDE_QUEUE

BEATS = ("beat-a", "beat-b", "beat-c")
WORKERS = {"prefork": 3, "threads": 4, "gevent": 8, "solo": 1}
OWN_QUEUES = {"solo": SIDE_QUEUE, "threads": RARE_QUEUE}
PATIENCE = 90


def worker_name(process):
    return f"{process.name}@localhost"


class Fleet:
    def __init__(self, cluster, engine):
        self.processes = {}
        self.green_workers = []
        self.place_of_pid = {}
        self.violations = []  # those that are seen while the storm lasts
        self._cluster = cluster
        self._engine = engine
        self._naming = threading.Lock()

    def __getitem__(self, place):
        return self.processes[place]

    def name_of(self, place):
        """A worker is known by the name in its runs' rows, which no other process ever has."""
        return place if place in BEATS else worker_name(self[place])

    def start(self, *places):
        for place in places:
            with self._naming:
                self.processes[place] = self._spawn(place)
            self.place_of_pid[self[place].pid] = place
            if place == "gevent":
                self.green_workers.append(self.name_of(place))
        for place in places:
            if place in BEATS:
                self[place].wait_until(lambda place=place: self._has_joined(place), "it joined", PATIENCE)
            else:
                self[place].wait_for_log(" ready.", PATIENCE)

    def start_stranger(self, app, queues):
        """A worker that cannot claim. It has no place: whoever starts it ends it."""
        with self._naming:
            options = {"app": app, "pool": "threads", "concurrency": 4, "wait": False}
            process = self._cluster.worker("-Q", ",".join(queues), **options)
        process.wait_for_log(" ready.", PATIENCE)
        return process

    def revive(self, place):
        """Nothing may end unless told to."""
        process = self[place]
        if process.alive:
            return
        text = f"{process.name} ({place}) exited with {process.returncode}"
        self.violations.append(Violation("crashes", text))
        process.kill()
        self.start(place)

    def leader(self):
        """The place of the leader, or None if there is none or the database cannot say."""
        names = self._names("SELECT r.name FROM tempus_replicas r JOIN tempus_leader l ON l.replica = r.id")
        return next((place for place in BEATS if self._is_among(place, names)), None)

    def _spawn(self, place):
        if place in BEATS:
            return self._cluster.beat()
        queues = ("-Q", f"celery,{OWN_QUEUES[place]}") if place in OWN_QUEUES else ()
        return self._cluster.worker(*queues, pool=place, concurrency=WORKERS[place], wait=False)

    def _has_joined(self, place):
        return self._is_among(place, self._names("SELECT name FROM tempus_replicas"))

    def _is_among(self, place, names):
        return any(name.endswith(f":{self[place].pid}") for name in names)

    def _names(self, query):
        try:
            with self._engine.connect() as connection:
                return connection.exec_driver_sql(query).scalars().all()
        except sa.exc.OperationalError:
            return []
