"""Beat's background work: ending lost runs, resending, alerts, notifications and pruning."""

from __future__ import annotations

import logging
import random
import threading
import time
from datetime import timedelta

from celery_tempus.broker.connection import Broker
from celery_tempus.context import Context
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.cluster import duties, notifications
from celery_tempus.engine.jobs import calendars
from celery_tempus.engine.runs import recovery
from celery_tempus.errors import BrokerUnavailable, StoreError, StoreUnavailable
from celery_tempus.model.text import describe_error
from celery_tempus.monitoring.alert_monitor import AlertMonitor
from celery_tempus.monitoring.notification_sender import NotificationSender
from celery_tempus.outage_log import Outage
from celery_tempus.scheduler.database_uptime import DatabaseUptime
from celery_tempus.scheduler.election import Election
from celery_tempus.scheduler.membership import Membership
from celery_tempus.scheduler.pruner import Pruner
from celery_tempus.scheduler.resend import Resender
from celery_tempus.scheduler.unserved_queues import move_stranded_runs, note_unserved_queues
from celery_tempus.scheduler.workflow_upkeep import WorkflowUpkeep

logger = logging.getLogger("celery_tempus")

_PASS_EVERY = 1.0
_LONGEST_DATABASE_SILENCE = timedelta(seconds=5)
_CHECK_EVERY = 5.0
_IDLE_AFTER = 2.0  # without a new run
_SETTLED_AFTER = 10.0  # a beat that starts may be a part of a deploy
_CHECK_WHILE_IDLE = 15.0
_UNLESS_WOKEN = 30.0
_MOST_JITTER = 1.2  # so that replicas do not campaign in step
_NO_ALERTS_AFTER_OUTAGE = timedelta(seconds=3)  # what piled up during an outage is no new problem


class Maintenance:
    """Runs each kind of work in a loop on its own thread. Most of it is done only by the leader.

    Each method in `_loops` makes one pass and returns the seconds until the next.
    """

    def __init__(self, context: Context, membership: Membership) -> None:
        self._context = context
        self._store = context.store
        self._membership = membership
        self._election = Election(context.store, membership.me.id)
        self._resender = Resender(context)
        self._broker = Broker(context.app)
        self._alert_monitor = AlertMonitor(context)
        self._notification_sender = NotificationSender(context)
        self._pruner = Pruner(context.store)
        self._workflows = WorkflowUpkeep(context.store)
        self._database_uptime = DatabaseUptime(_LONGEST_DATABASE_SILENCE)
        self._database_up_for = timedelta(0)
        self._check_every = min(_CHECK_EVERY, context.settings.alert_after.total_seconds() / 2)
        self._checked_calendars_as: bool | None = None  # the leader, or not
        self._newest_run: int | None = None
        self._are_alerts_resting = False
        self._busy_until = time.monotonic() + _SETTLED_AFTER
        self._is_stopped = False
        self._campaigning = threading.Lock()
        # Each has a thread, so that one which is slow or failing keeps no other from its turn.
        self._loops = {
            "rescue": self._campaign_and_rescue,
            "resending": self._resend,
            "checking for alerts": self._check_alerts,
            "checking queues": self._check_queues,
            "checking calendars": self._check_calendars,
            "sending notifications": self._deliver,
            "pruning": self._prune,
            "advancing workflows": self._advance_workflows,
        }
        self._wakes = {name: threading.Event() for name in self._loops}

    @property
    def is_leader(self) -> bool:
        return self._election.is_leader

    @property
    def is_idle(self) -> bool:
        """Whether the store has had no new run for a moment. Then everything is looked at less often."""
        return time.monotonic() > self._busy_until

    def start(self) -> None:
        for name in self._loops:
            threading.Thread(target=self._run, args=(name,), name="tempus-maintenance", daemon=True).start()

    def wake(self) -> None:
        self._wakes["rescue"].set()

    def wake_for_workflows(self) -> None:
        self._wakes["advancing workflows"].set()

    def stop(self) -> None:
        with self._campaigning:
            self._is_stopped = True
            for wake in self._wakes.values():
                wake.set()
            self._election.resign()

    def _run(self, name: str) -> None:
        self._context.app.set_current()
        outage, wake = Outage(name.capitalize(), "Beat keeps trying."), self._wakes[name]
        while not self._is_stopped:
            pause = _PASS_EVERY
            try:
                pause = self._loops[name]()
                outage.end()
            except (StoreUnavailable, BrokerUnavailable):
                pass  # the scheduling loop reports it
            except Exception as error:
                message = f"{name.capitalize()} failed: {describe_error(error)}"
                outage.report(message, unexpected=not isinstance(error, StoreError))
            wake.wait(pause * random.uniform(2 - _MOST_JITTER, _MOST_JITTER))
            wake.clear()

    def _campaign_and_rescue(self) -> float:
        """Stand for leader, and wake the duties that have work.

        As the leader, end the runs whose worker has died and those that have expired.
        """
        try:
            with self._campaigning:
                if self._is_stopped or not self._membership.is_member:
                    self._election.resign()
                    return _PASS_EVERY
                is_leader = self._election.campaign()
            found = self._store.read(duties.look, is_leader, self._context.settings.worker_lease)
        except StoreUnavailable:
            self._database_uptime.interrupt()
            self._database_up_for = timedelta(0)
            raise
        self._database_up_for = self._database_uptime.note(self._store.clock.now())
        self._pass_on(found)
        if not found.has_runs_to_end:
            return 2 * _PASS_EVERY if is_leader and self.is_idle else _PASS_EVERY
        lost, expired = self._store.write(self._rescue), self._store.write(recovery.expire)
        for run_id in lost:
            logger.warning("Run %s lost its worker.", run_id)
        return 0 if recovery.BATCH in (len(lost), expired) else _PASS_EVERY

    def _pass_on(self, found: duties.Duties) -> None:
        if found != duties.Duties(self._newest_run, has_notifications=False):
            self._busy_until = max(self._busy_until, time.monotonic() + _IDLE_AFTER)
            if self._are_alerts_resting:  # a new job's deadline may come before the rest is over
                self._wakes["checking for alerts"].set()
        self._newest_run = found.newest_run
        if found.has_notifications:
            self._wakes["sending notifications"].set()
        if found.has_open_workflows:
            self.wake_for_workflows()

    def _rescue(self, tx: Tx) -> list[str]:
        # Workers could not renew their worker leases while the database was away, so they get time to.
        lease = self._context.settings.worker_lease
        return recovery.rescue(tx, lease) if self._database_uptime.note(tx.now) >= lease * 0.8 else []

    def _resend(self) -> float:
        if self._election.is_leader:
            return self._resender.step(self.is_idle)
        self._resender.close()
        return _PASS_EVERY

    def _check_alerts(self) -> float:
        self._are_alerts_resting = False
        if not self._election.is_leader or self._database_up_for < _NO_ALERTS_AFTER_OUTAGE:
            return _PASS_EVERY
        if self._alert_monitor.check():
            self._wakes["sending notifications"].set()
        rest = min(_CHECK_WHILE_IDLE, self._context.settings.alert_after.total_seconds() / 4)
        self._are_alerts_resting = self.is_idle and self._alert_monitor.can_rest(rest * _MOST_JITTER)
        return max(rest, self._check_every) if self._are_alerts_resting else self._check_every

    def _check_calendars(self) -> float:
        """Apply this process's holidays when it starts, and again when it takes over from an older one."""
        is_leader = self._election.is_leader
        if self._membership.is_member and self._checked_calendars_as not in (is_leader, True):
            calendars.apply_holidays(self._store)
            self._checked_calendars_as = is_leader
        return _PASS_EVERY

    def _deliver(self) -> float:
        if self._membership.is_member:
            self._notification_sender.send_due()
        return _UNLESS_WOKEN

    def _check_queues(self) -> float:
        if not self._membership.is_member:
            self._broker.close()
            return _PASS_EVERY
        try:
            self._broker.producer()  # or a beat with nightly jobs would find out only at night
        except BrokerUnavailable as error:
            self._membership.broker_error = str(error)
            return _PASS_EVERY
        self._membership.broker_error = None
        if self._election.is_leader:
            note_unserved_queues(self._context, self._broker)
            move_stranded_runs(self._context)
        return 2 * self._check_every

    def _advance_workflows(self) -> float:
        return self._workflows.step() if self._election.is_leader else _PASS_EVERY

    def _prune(self) -> float:
        if not self._election.is_leader:
            return _CHECK_EVERY
        if dropped := self._store.autocommit(notifications.give_up, self._context.settings.keep_runs):
            logger.error("%d alerts or results were not delivered within tempus_keep_runs.", dropped)
        if self._pruner.prune():
            return _PASS_EVERY
        return _CHECK_WHILE_IDLE if self.is_idle else _CHECK_EVERY
