"""Beat's declaring, planning and publishing, one step at a time and with no thread of its own."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime

from celery.beat import DEFAULT_MAX_INTERVAL

from celery_tempus import signals
from celery_tempus.broker.publishing.publisher import Publisher
from celery_tempus.celery_hooks.sandboxing import change_setting
from celery_tempus.context import Context
from celery_tempus.engine.cluster import queues
from celery_tempus.engine.jobs import deadlines, due
from celery_tempus.engine.runs import outbox
from celery_tempus.engine.workflows import upkeep
from celery_tempus.model.alert import Alert
from celery_tempus.scheduler.batch_fetcher import BatchFetcher
from celery_tempus.scheduler.scheduling_uptime import SchedulingUptime
from celery_tempus.scheduler.workflow_upkeep import WorkflowUpkeep
from celery_tempus.sources.declarations import Declarations
from celery_tempus.sources.task_limits import limited_tasks


class _EveryQueue(queues.Tracking):
    def covers(self, queue: str) -> bool:
        return True


class Beat:
    """The sandbox's beat."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._declared: object = None
        self._workflows = WorkflowUpkeep(context.store)
        self._missed: dict[str, Alert] = {}
        self.uptime = SchedulingUptime(context.settings.grace)

    def declare(self) -> None:
        """Called again for each advance, since a test may declare jobs in its own body."""
        conf = self._context.app.conf
        interval = conf.beat_max_loop_interval or DEFAULT_MAX_INTERVAL
        declarations = Declarations(self._context, conf.beat_schedule, interval)
        declared = declarations.digests(), limited_tasks(self._context.app)
        if declared != self._declared:
            declarations.reconcile()
            self._declared = declared
        self._fetcher = BatchFetcher(self._context, declarations, self.uptime)
        self._publisher = Publisher(self._context.app, self._store, declarations.in_code)

    def next_times(self) -> tuple[datetime | None, ...]:
        """When there is next a job to plan, a run to publish, and work in a workflow."""
        return self._store.read(
            lambda tx: (*due.next_times(tx, self._fetcher.due_checks), upkeep.next_time(tx))
        )

    def step(self) -> bool:
        """Plan and publish a batch. False if nothing was due."""
        now = self._store.clock.now()
        plan, take, advance = (moment is not None and moment <= now for moment in self.next_times())
        if advance:
            self._workflows.advance_due()
        for batch in self._fetcher.fetch(plan, take).batches:
            if batch.runs:
                self._publish(batch)
        return plan or take or advance

    def next_deadline(self) -> datetime | None:
        return self._store.read(deadlines.next_time)

    def check_deadlines(self) -> None:
        """Send the `alert` signal for the deadlines that are missed or made up for. Nothing else is told."""
        changed = []
        while (when := self.next_deadline()) and when <= self._store.clock.now():
            missed = self._store.write(deadlines.judge)[1]
            changed += [alert for alert in missed if self._missed.setdefault(alert.subject, alert) is alert]
        if self._missed:
            still = {alert.subject for alert in self._store.read(deadlines.missed, None, len(self._missed))}
            changed += [replace(self._missed.pop(job), resolved=True) for job in self._missed.keys() - still]
        for alert in changed:
            signals.alert.send(sender=alert.kind, alert=alert)

    def _publish(self, batch: outbox.Batch) -> None:
        app, result = self._context.app, outbox.PublishResult()
        batch.tracking = _EveryQueue()
        with ExitStack() as stack, app.producer_or_acquire() as producer:
            if app.conf.task_always_eager:  # the body would run unclaimed, and leave no outcome
                change_setting(stack, app, "task_always_eager", False)
            self._publisher.publish(batch, producer, result)
        self._store.write(outbox.record_batch, batch, result)
