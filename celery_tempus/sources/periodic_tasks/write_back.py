"""Writes the jobs' runs to their periodic tasks, so that django-celery-beat could take over from there."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Row, chunks
from celery_tempus.engine.jobs import periodic_tasks
from celery_tempus.sources.periodic_tasks.rows import LastRun, Rows

_TRIES = 3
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
            ids = [self._ids[job.name] for job in chunk]
            shown = self._rows.last_runs(ids)
            for _ in range(_TRIES):  # another beat may be writing an earlier run
                if behind := [job for job in chunk if self._is_behind(job, shown)]:
                    self._write_once(behind, shown)
                    shown = self._rows.last_runs(ids)
            written = [job for job in chunk if not self._is_behind(job, shown)]
            self._store.write(periodic_tasks.note_written, written)
            one_offs += [
                job.name for job in chunk if (row := shown.get(self._ids[job.name])) and row.is_one_off
            ]
        return one_offs

    def _is_behind(self, job: Row, shown: Mapping[int, LastRun]) -> bool:
        row = shown.get(self._ids[job.name])
        has_runs = job.last_planned_at and job.run_count > job.runs_written_back
        return bool(has_runs and row and (row.at is None or row.at < job.last_planned_at))

    def _write_once(self, jobs: Sequence[Row], shown: Mapping[int, LastRun]) -> None:
        alike = defaultdict(list)
        for job in jobs:
            row_id = self._ids[job.name]
            before, count = shown[row_id], job.run_count - job.runs_written_back
            if count > 1 and before.at:  # some may have been written, and not yet noted
                count = min(count, self._store.read(periodic_tasks.count_runs_after, job, before.at))
            alike[before, job.last_planned_at, count].append(row_id)
        for (before, planned_at, count), ids in alike.items():
            self._rows.write_runs(ids, before, planned_at, count)
