"""How the cluster as a whole is doing."""

from __future__ import annotations

from celery_tempus.admin.base import BaseService
from celery_tempus.admin.explanations import Queues
from celery_tempus.admin.views import Problem, ReplicaView, Status, WorkerView
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.cluster import leader, queues, replicas, workers
from celery_tempus.model.alert import Alert
from celery_tempus.queries import dead_letter_search, health, job_search


class OverviewService(BaseService):
    """Reports on beats, workers and problems."""

    def status(self) -> Status:
        """Judge the cluster.

        Dead letters wait for a person, but alone they do not make it unhealthy.
        """
        status, within, settings = self.cluster(), self._access.within, self._context.settings
        status.problems = [
            *map(self._problem, self._store.read(health.problems_and_alerts, settings, within))
        ]
        status.healthy = not status.problems
        status.jobs = self._store.read(job_search.count, within)
        status.dead_letters = self._store.read(dead_letter_search.count, dead_letter_search.Filter(within))
        if within is None and (due := self._store.read(health.longest_due)):
            status.lateness = max((status.now - due[0]).total_seconds(), 0)
        return status

    def cluster(self) -> Status:
        """Report on beats and workers alone, which is cheap. Their names are hidden from projects."""
        return self._store.read(self._cluster)

    def queues(self, cluster: Status) -> Queues | None:
        """Tell which queues have a worker, unless workers are hidden from the caller."""
        if cluster.processes_hidden:
            return None
        served = {queue for worker in cluster.workers for queue in worker.queues}
        return Queues(served, self._store.read(queues.unserved))

    def _cluster(self, tx: Tx) -> Status:
        live, leading, sees_all = replicas.live(tx), leader.current(tx), self._access.within is None
        beats = [
            ReplicaView(
                **row._mapping,
                is_leader=row.id == leading,
                is_serving=row.serving_since is not None and not row.broker_error,
            )
            for row in live
            if sees_all
        ]
        problems = [*map(self._problem, health.scheduling_problems(tx, live, self._access.within))]
        return Status(
            healthy=not problems,
            now=tx.now,
            scheduler_alive=bool(live),
            processes_hidden=not sees_all,
            leader=next((beat.name for beat in beats if beat.is_leader), None),
            replicas=beats,
            workers=[
                WorkerView(
                    name=worker.name,
                    queues=worker.report.queues,
                    is_stopping=worker.is_stopping,
                    seen_at=worker.seen_at,
                )
                for worker in (workers.live(tx) if sees_all else ())
            ],
            lateness=0,
            jobs=0,
            dead_letters=0,
            problems=problems,
        )

    def _problem(self, alert: Alert) -> Problem:
        subject, message = self._access.shown(alert.subject), self._access.reworded(alert.message)
        return Problem(kind=alert.kind, subject=subject, message=message)
