"""Prometheus metrics, read from the store when they are scraped. Imported only when their port is set."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from celery_tempus.db.store import Store
from celery_tempus.db.tables import COUNTED_STATES
from celery_tempus.errors import StoreError
from celery_tempus.model.alert import Kind
from celery_tempus.model.histograms import BOUNDS_MS, UNBOUNDED, Bucket, Name
from celery_tempus.model.limit import LimitStatus, parse_rate
from celery_tempus.model.run import UNFINISHED
from celery_tempus.model.text import describe_error
from celery_tempus.outage_log import Outage
from celery_tempus.queries import metric_totals
from celery_tempus.queries.metric_totals import COUNTERS, OTHER, Totals

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_FRESH_FOR = 2.0
_LONGEST_WAIT = 4.0  # well within a scrape's usual timeout of 10 s
_JOB = "job_name"  # Prometheus keeps `job` for the target
_HISTOGRAMS: dict[Name, str] = {
    "duration": "How long attempts took, however they ended.",
    "lateness": "How long after they were due attempts started.",
}


@dataclass(slots=True)
class _RisingCounters:
    """Counters that follow the stored counts upward only. Prometheus would take a fall for a restart."""

    shown: dict[str, float] = field(default_factory=lambda: dict.fromkeys(COUNTERS, 0))
    stored: dict[str, float] = field(default_factory=lambda: dict.fromkeys(COUNTERS, 0))

    def follow(self, stored: dict[str, float]) -> None:
        for name in COUNTERS:
            self.shown[name] += max(stored[name] - self.stored[name], 0)
        self.stored = stored


class Metrics:
    """The Prometheus collector behind /metrics."""

    def __init__(self, store: Store, replica_id: str) -> None:
        self._store = store
        self._replica_id = replica_id
        self._counters: dict[
            tuple[str, object], _RisingCounters
        ] = {}  # by name and creation: a name can be reused
        self._rest: _RisingCounters | None = None
        self._families: list[Metric] = []
        self._reader: threading.Thread | None = None
        self._fresh_until = float("-inf")
        self._lock = threading.Lock()
        self._outage = Outage("Reading the metrics", "tempus_up is 0.")
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def page(self) -> tuple[int, str]:
        return 200, generate_latest(self._registry).decode()

    def collect(self) -> list[Metric]:
        # Scrapes share one reader, so a database that hangs holds one thread and one connection.
        with self._lock:
            if self._reader is None or (not self._reader.is_alive() and time.monotonic() > self._fresh_until):
                self._reader = threading.Thread(target=self._read, name="tempus-metrics", daemon=True)
                self._reader.start()
            reader = self._reader
        reader.join(_LONGEST_WAIT)
        families = [] if reader.is_alive() else self._families
        return [_gauge("up", "Whether this replica could read the store.", bool(families)), *families]

    def _read(self) -> None:
        try:
            found = self._store.read(metric_totals.read, self._store.settings)
            self._families = [*self._of_cluster(found), *self._of_jobs(found), *_histograms(found)]
            self._families += _of_limits(found.limits)
            self._outage.end()
        except Exception as error:
            self._families = []
            message = f"The metrics cannot be read: {describe_error(error)}"
            self._outage.report(message, unexpected=not isinstance(error, StoreError))
        self._fresh_until = time.monotonic() + _FRESH_FOR

    def _of_cluster(self, found: Totals) -> Iterator[Metric]:
        kinds = dict.fromkeys(get_args(Kind), 0)
        yield _gauge("healthy", "Whether `tempus status` finds no problem.", not found.problems)
        yield _gauges("problems", "The problems that `tempus status` lists.", "kind", kinds | found.problems)
        yield _gauge("leader", "Whether this replica is the leader.", found.leader == self._replica_id)
        yield _gauge("has_leader", "Whether any replica is the leader.", found.leader is not None)
        yield _gauge("replicas", "Live beat replicas.", found.replicas)
        yield _gauge("workers", "Live workers that have Tempus.", found.workers)
        yield _gauge("jobs", "Stored jobs.", found.jobs)
        yield _gauge("lateness_seconds", "How long the oldest unsent run has been due.", found.lateness)
        yield _gauge("dead_letters", "Dead letters that nobody has handled.", found.dead_letters)
        unfinished = dict.fromkeys(UNFINISHED, 0) | found.unfinished
        yield _gauges("unfinished_runs", "Runs that have not ended.", "state", unfinished)
        waits = {state: found.longest_wait.get(state, 0) for state in ("pending", "queued")}
        yield _gauges("oldest_waiting_run_seconds", "The longest wait of a run that is due.", "state", waits)
        yield _gauges("open_alerts", "Open alerts.", "kind", kinds | found.alerts)

    def _of_jobs(self, found: Totals) -> Iterator[Metric]:
        runs = CounterMetricFamily("tempus_runs", "Runs of jobs that have ended.", labels=[_JOB, "state"])
        seconds = CounterMetricFamily("tempus_run_seconds", "Time that those runs took.", labels=[_JOB])
        for name, counts in self._counts(found).items():
            for state in COUNTED_STATES:
                runs.add_metric([name, state], counts[f"{state}_count"])
            seconds.add_metric([name], counts["busy_seconds"])
        yield from (runs, seconds)
        successes = {job.name: job.last_success_at.timestamp() for job in found.named if job.last_success_at}
        yield _gauges("last_success_timestamp_seconds", "When the job last succeeded.", _JOB, successes)
        failures = {job.name: job.failures_in_row for job in found.named}
        yield _gauges("failures_in_row", "Failed runs since the job last succeeded.", _JOB, failures)

    def _counts(self, found: Totals) -> dict[str, dict[str, float]]:
        before, self._counters = self._counters, {}
        for job in found.named:
            key = job.name, job.created_at
            counters = self._counters[key] = before.get(key) or _RisingCounters()
            counters.follow({name: getattr(job, name) for name in COUNTERS})
        # From zero: the stored sum falls whenever a job leaves it, so it could not outlive a restart.
        self._rest = self._rest or _RisingCounters(stored=found.rest)
        self._rest.follow(found.rest)
        counts = {name: counters.shown for (name, _), counters in self._counters.items()}
        if found.jobs > len(found.named) or any(self._rest.shown.values()):
            counts[OTHER] = self._rest.shown
        return counts


def _histograms(found: Totals) -> Iterator[Metric]:
    bounds = [*(str(bound / 1000) for bound in BOUNDS_MS), "+Inf"]
    for name, meaning in _HISTOGRAMS.items():
        family = HistogramMetricFamily(f"tempus_run_{name}_seconds", meaning, labels=["task"])
        for task in sorted({bucket.task for bucket in found.histograms if bucket.name == name}):
            buckets = (Bucket(name, task, bound) for bound in (*BOUNDS_MS, UNBOUNDED))
            attempts, seconds = zip(
                *(found.histograms.get(bucket, (0, 0)) for bucket in buckets), strict=True
            )
            family.add_metric([task], list(zip(bounds, accumulate(attempts), strict=True)), sum(seconds))
        yield family


def _of_limits(limits: Sequence[LimitStatus]) -> Iterator[Metric]:
    rates = {each.name: parse_rate(each.rate) for each in limits if each.rate}
    running = {each.name: each.running for each in limits}
    yield _gauges("limit_running_runs", "Running runs that have the limit.", "limit", running)
    waiting = {each.name: each.waiting for each in limits}
    yield _gauges("limit_waiting_runs", "Runs that have the limit, and wait in line.", "limit", waiting)
    most = {each.name: each.concurrency for each in limits if each.concurrency is not None}
    yield _gauges("limit_concurrency", "The concurrency in force.", "limit", most)
    pace = {name: rate.starts / rate.window.total_seconds() for name, rate in rates.items()}
    yield _gauges("limit_starts_per_second", "The rate in force.", "limit", pace)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"tempus_{name}", meaning, value=value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"tempus_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
