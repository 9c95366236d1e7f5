"""Writes the jobs' runs to their periodic tasks, so that django-celery-beat could take over from there."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping, Sequence

from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Row, chunks
from celery_tempus.engine.jobs import periodic_tasks
from celery_tempus.sources.periodic_tasks.rows import Rows

_COMMITTED_WITHIN = 15  # seconds; a run can be committed after one with a higher number


class WriteBack:
    """`ids` has the id of each job's row. Each method returns the names of the one-offs that it wrote to."""

    def __init__(self, store: Store, rows: Rows, ids: Mapping[str, int]) -> None:
        self._store = store
        self._rows = rows
        self._ids = ids
        self._latest_runs: deque[tuple[float, int]] = deque()

    def of_recent_runs(self) -> list[str]:
        """Look only at the jobs that have run lately, so that many idle ones cost nothing."""
        now, seen = time.monotonic(), self._latest_runs
        if seen and now - seen[-1][0] > _COMMITTED_WITHIN:
            seen.clear()
        seen.append((now, self._store.read(periodic_tasks.latest_run)))
        if now - seen[0][0] < _COMMITTED_WITHIN:
            return self.of_all()
        while now - seen[1][0] >= _COMMITTED_WITHIN:
            seen.popleft()
        return self._write(self._store.read(periodic_tasks.with_unwritten_runs, since_run=seen[0][1]))

    def of_all(self) -> list[str]:
        return self._write(self._store.read(periodic_tasks.with_unwritten_runs))

    def of_jobs(self, names: Sequence[str]) -> list[str]:
        return self._write(self._store.read(periodic_tasks.with_unwritten_runs, names))

    def _write(self, jobs: Sequence[Row]) -> list[str]:
        one_offs = []
        for chunk in chunks((job for job in jobs if job.name in self._ids), 500):
            names = {self._ids[job.name]: job.name for job in chunk}
            runs = {
                self._ids[job.name]: (job.last_planned_at, job.run_count - job.runs_written_back)
                for job in chunk
                if job.last_planned_at and job.run_count > job.runs_written_back
            }
            one_offs += [names[row_id] for row_id in self._rows.write_runs(runs)]
            self._store.write(periodic_tasks.note_written, chunk)
        return one_offs
