"""How the cluster as a whole is doing."""

from __future__ import annotations

from datetime import timedelta

from celery_tempus.desk.part import Part
from celery_tempus.desk.views import ActionView, Problem, ReplicaView, Status, WorkerView
from celery_tempus.model.alert import Alert
from celery_tempus.store import health, job_search, leader, letter_search, replicas, workers
from celery_tempus.store.scopes import confined
from celery_tempus.store.tx import Tx

_TIME_TO_START = timedelta(seconds=1)


class OverviewDesk(Part):
    def status(self) -> Status:
        """Dead letters wait for a person, but alone they do not make the cluster unhealthy."""
        status, within, settings = self.cluster(), self._access.within, self._context.settings
        found = self._store.read(health.problems, settings.alert_after, settings.alert_streak)
        status.problems = [
            Problem(
                kind=alert.kind,
                subject=self._access.shown(alert.subject),
                message=self._access.reworded(alert.message),
            )
            for alert in found
            if self._concerns_the_asker(alert)
        ]
        status.problems += self._store.read(self._further_problems)
        status.healthy = not status.problems
        status.jobs = self._store.read(job_search.count, within)
        status.dead_letters = self._store.read(letter_search.count, letter_search.Filter(within))
        if within is None and (due := self._store.read(health.longest_due)):
            status.lateness = max((status.now - due[0]).total_seconds(), 0)
        return status

    def cluster(self) -> Status:
        """A status of the processes alone. Their names are for those who see everything."""
        return self._store.read(self._cluster)

    def actions(self) -> list[ActionView]:
        return self._action_views(confined(self._store.tables.actions.c.job, self._access.within))

    def _cluster(self, tx: Tx) -> Status:
        live, leading, sees_all = replicas.live(tx), leader.current(tx), self._access.within is None
        beats = [
            ReplicaView(**row._mapping, is_leader=row.id == leading, is_serving=row.serving_since is not None)
            for row in live
            if sees_all
        ]
        return Status(
            healthy=bool(live),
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
            problems=[],
        )

    def _further_problems(self, tx: Tx) -> list[Problem]:
        """The watchdog waits before it speaks of the first, and has no word for one project's runs."""
        found, live = [], replicas.live(tx)
        if live and all(
            row.serving_since is None and row.seen_at - row.started_at > _TIME_TO_START for row in live
        ):
            message = "Beat is running but sends nothing. Its broker is probably down; its log has the cause."
            found.append(Problem(kind="runs_late", subject="", message=message))
        if (within := self._access.within) is not None:
            for queue in health.queues_keeping(tx, within, self._context.settings.alert_after):
                message = f"Runs have been waiting for a worker in the queue {queue!r}."
                found.append(Problem(kind="runs_unclaimed", subject=queue, message=message))
        return found

    def _concerns_the_asker(self, alert: Alert) -> bool:
        if self._access.within is None or alert.kind == "no_scheduler":
            return True
        return (
            alert.kind in ("job_failing", "job_skipped") and self._access.grant_for(alert.subject) is not None
        )
