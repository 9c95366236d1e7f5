"""The jobs that this replica's code declares, and how they are reconciled with the store."""

from __future__ import annotations

import heapq
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from celery_tempus.broker.publishing.custom_apply_entry import RunningScheduler
from celery_tempus.context import Context
from celery_tempus.db.transaction import chunks
from celery_tempus.decorator import declared_jobs, declared_on_no_task
from celery_tempus.engine.cluster import replicas
from celery_tempus.model import codec
from celery_tempus.model.in_code import InCodeEntries
from celery_tempus.model.job import BEAT_SCHEDULE, CODE, Job, refusal
from celery_tempus.model.sync_report import JobChange
from celery_tempus.model.text import as_name, digest
from celery_tempus.sources.beat_schedule import Defaults, read_entry
from celery_tempus.sources.importers.stock_beat import StockBeatLastRuns
from celery_tempus.sources.source import Source
from celery_tempus.sources.task_limits import declare_task_limits, log_disagreements

logger = logging.getLogger("celery_tempus")

_MOST_FINGERPRINTS = 200


class Declarations:
    """The jobs that this beat declares: by `@scheduled`, in `beat_schedule` and in `tempus_jobs`."""

    def __init__(
        self,
        context: Context,
        entries: Mapping[str, Any],
        max_interval: float,
        stock_file: str | None = None,
        scheduler: RunningScheduler | None = None,
    ) -> None:
        self.scheduler = scheduler
        self.in_code = InCodeEntries()
        self._context = context
        self._max_interval = max_interval
        self._has_declared_task_limits = False
        self._stock_last_runs = StockBeatLastRuns(context, stock_file)
        self._source = Source(context, CODE)
        self.read_entries(entries)
        self.read_job_sources()

    def read_entries(self, entries: Mapping[str, Any]) -> None:
        """Read what the code declares. It counts from the next `read_job_sources`."""
        app = self._context.app
        source = self._from_code = Source(self._context, CODE)
        for fields, module in declared_jobs(app):
            source.add(fields, module)
        defaults, all_in_code = Defaults(app, self._max_interval), {}
        for key, entry in entries.items():
            name = as_name(str(key))
            try:
                fields, in_code = read_entry(app, name, entry, defaults)
            except (ValueError, TypeError, AttributeError) as error:
                source.refuse(name, BEAT_SCHEDULE, refusal(name, ValueError(str(error))))
                continue
            source.add(fields, BEAT_SCHEDULE, in_code=in_code)
            last_run_at = entry.get("last_run_at") if isinstance(entry, Mapping) else None
            self._stock_last_runs.consider(name, fields["schedule"], last_run_at)
            if in_code:
                all_in_code[name] = in_code
        self.in_code.replace(all_in_code)

    @property
    def jobs(self) -> list[Job]:
        return self._source.jobs

    def read_job_sources(self) -> None:
        """Read the files and functions of `tempus_jobs`, at the start and on `jobs reload`."""
        self._source = self._from_code.with_job_sources(self._context.settings.jobs, earlier=self._source)
        self.refused = _errors(self._source.refusals)
        self._fingerprints: list[str] | None = None

    @property
    def fingerprints(self) -> list[str]:
        """Digests of a sample of the jobs. Two beats that share one would send the same call to one queue."""
        if self._fingerprints is None:
            # Celery gives every app this entry.
            jobs = [job for job in self._source.jobs if job.name != "celery.backend_cleanup"]
            # Chosen by their names alone, so that both beats choose alike.
            sample = heapq.nsmallest(_MOST_FINGERPRINTS, jobs, key=lambda job: digest(job.name))
            self._fingerprints = [
                digest(
                    codec.encode(
                        [job.name, job.task, job.args, sorted(job.kwargs.items()), self.queue_of(job)]
                    )
                )
                for job in sample
            ]
        return self._fingerprints

    def queue_of(self, job: Job) -> str:
        app = self._context.app
        queue = job.queue or job.options.get("queue") or getattr(app.tasks.get(job.task), "queue", None)
        try:
            return str(queue or app.amqp.router.route({}, job.task, job.args, job.kwargs)["queue"].name)
        except Exception:  # a router is users' code, and publishing reports its error
            return ""

    def digests(self) -> replicas.Declared:
        return self._source.digests()

    def reconcile(self, respected: Collection[str] = (), may_retire: bool = True) -> None:
        """Store the declared jobs, and retire those that no running beat declares any more.

        A job that was last declared with one of the `respected` digests is left as it is.
        """
        if not self._has_declared_task_limits:
            declare_task_limits(self._context.app, self._context.store)
            self._has_declared_task_limits = True
        changes, dropped = self._source.apply(respected=respected)
        self.refused = _errors(changes)
        self._stock_last_runs.carry_over(change.name for change in changes if change.action == "created")
        counts = Counter(change.action for change in changes)
        for change in changes:
            if change.error:
                logger.error("%s", change.error)
        for name in declared_on_no_task(self._context.app):
            logger.error("@scheduled does nothing on %s, which is no task of this app. Add @app.task.", name)
        for names in chunks(dropped if may_retire else (), 500):
            for name in self._context.store.write(replicas.retire_undeclared, names):
                logger.warning("Job %r is paused, because no running beat declares it any more.", name)
                counts["retired"] += 1
        limits = {limit.name for job in self._source.jobs for limit in job.limits}
        log_disagreements(self._context.store, limits)
        summary = ", ".join(f"{count} {action}" for action, count in sorted(counts.items()))
        logger.info("Declared jobs: %s.", summary or "none")


def _errors(changes: Iterable[JobChange]) -> dict[str, str]:
    return {as_name(change.name) if change.name else "": change.error for change in changes if change.error}
