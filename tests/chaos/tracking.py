"""Makes queues tracked again. One stranger would otherwise untrack them for the rest of the storm."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from tests.chaos.workload import QUEUES

_MARKS = ("untracked_at", "foreign_seen_at")
_TABLE = sa.table("tempus_queues", *map(sa.column, ("name", *_MARKS)))


class Tracking:
    def __init__(self, engine):
        self.restored_at = {queue: [] for queue in QUEUES}
        self._engine = engine
        self._visits = []

    @contextmanager
    def left_alone(self, queues):
        self._visits.append(queues)
        try:
            yield
        finally:
            self._visits.remove(queues)

    @contextmanager
    def restoring(self):
        is_over = threading.Event()

        def restore_until_over():
            while not is_over.wait(2):
                with suppress(sa.exc.DBAPIError):  # the database has its faults too
                    self._restore(set(QUEUES).difference(*self._visits))

        with ThreadPoolExecutor(1) as pool:
            restorer = pool.submit(restore_until_over)
            try:
                yield
            finally:
                is_over.set()
            restorer.result()

    def _restore(self, queues):
        began = time.time()
        marked = _TABLE.c.name.in_(queues), sa.or_(*(_TABLE.c[mark].is_not(None) for mark in _MARKS))
        with self._engine.begin() as connection:
            connection.execute(_TABLE.update().where(*marked).values(dict.fromkeys(_MARKS)))
        for queue in queues:
            self.restored_at[queue].append(began)
