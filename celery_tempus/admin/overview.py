"""How the cluster as a whole is doing."""

from __future__ import annotations

from celery_tempus.admin.base import BaseService
from celery_tempus.admin.views import ActionView, Problem, ReplicaView, Status, WorkerView
from celery_tempus.db.project_filter import confined
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.cluster import leader, replicas, workers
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

    def actions(self) -> list[ActionView]:
        """List the latest changes that were made by hand."""
        return self._action_views(confined(self._store.tables.actions.c.job, self._access.within))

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
