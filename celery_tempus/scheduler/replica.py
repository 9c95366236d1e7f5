"""The scheduling loop of one beat. Every beat plans and publishes; row locks share the work out."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from celery_tempus.broker.connection import Broker
from celery_tempus.broker.pubsub import Listener
from celery_tempus.broker.redis_link import RedisLink
from celery_tempus.context import Context
from celery_tempus.db.django import project
from celery_tempus.db.transaction import AfterCommit
from celery_tempus.engine.jobs import due
from celery_tempus.errors import BrokerUnavailable, StoreError
from celery_tempus.model.text import describe_error
from celery_tempus.monitoring.probe import Probe
from celery_tempus.outage_log import Outage
from celery_tempus.scheduler.batch_fetcher import BatchFetcher
from celery_tempus.scheduler.clock_monitor import ClockMonitor
from celery_tempus.scheduler.dispatch import Dispatcher
from celery_tempus.scheduler.maintenance import Maintenance
from celery_tempus.scheduler.membership import Membership
from celery_tempus.scheduler.scheduling_uptime import SchedulingUptime
from celery_tempus.sources.declarations import Declarations

logger = logging.getLogger("celery_tempus")

POLL = 0.5
_QUICKEST_POLL = 0.01
_POLL_WHILE_LOCKED = 0.02  # what is due is locked by another replica
_NO_POLL_WITHIN = 0.05  # of a due time, or the poll could make the run late


class Replica:
    """One running beat: its loop, which `Scheduler` steps, and the threads beside it."""

    def __init__(self, context: Context, declarations: Declarations) -> None:
        self._store = context.store
        self._declarations = declarations
        self._broker = Broker(context.app)
        self._uptime = SchedulingUptime(context.settings.grace)
        self._membership = Membership(context, declarations, self._uptime)
        self._clock_monitor = ClockMonitor(self._store)
        self._fetcher = BatchFetcher(context, declarations, self._uptime)
        self._dispatcher = Dispatcher(context, declarations, self._fetcher)
        self._maintenance = Maintenance(context, self._membership)
        self._periodic_tasks = None
        if project.has_app("django_celery_beat"):
            from celery_tempus.scheduler.periodic_tasks import PeriodicTaskFollower

            self._periodic_tasks = PeriodicTaskFollower(
                context, self._membership, lambda: self._maintenance.is_leader
            )
        self._listener = Listener(RedisLink(context.app, context.settings), self._store, self._on_event)
        self._probe = Probe(self._store, self._membership.me.id)
        self._is_in_burst = False
        self._wake: Callable[[], None] = lambda: None
        self._is_backing_off = False
        self._awaited: tuple[datetime | None, datetime | None] = (None, None)
        self._poll = POLL
        self._database_outage = Outage("The database", "Beat keeps trying; catch_up covers the wait.")
        self._broker_outage = Outage("The broker", "Beat keeps trying; catch_up covers the wait.")
        self._scheduling_outage = Outage("Scheduling", "Beat keeps trying.")

    def start(self, wake: Callable[[], None]) -> None:
        """Start the threads beside the loop. They call `wake` when it should take a step early."""
        self._wake = wake
        self._store.listeners.append(self._on_own_commit)
        self._listener.start()
        self._maintenance.start()
        self._probe.start()

    def declare(self, entries: Mapping[str, Any]) -> None:
        """Take these entries in place of the ones that it had, from the next step on."""
        self._declarations.read_entries(entries)
        self._membership.reload_soon()

    def _on_own_commit(self, after_commit: AfterCommit) -> None:
        if after_commit.has_work:
            self._on_event("due")
        if "workflow" in after_commit.notices:
            self._on_event("workflow")

    def _on_event(self, event: str) -> None:
        if event in ("reload", "resign"):
            self._membership.check_in_soon()
        if event == "resign":
            self._maintenance.wake()
        if event == "workflow":
            self._maintenance.wake_for_workflows()
        elif not self._is_backing_off:
            self._wake()

    def step(self) -> float:
        """Do a batch of what is due. Returns the seconds until there may be more. Never raises."""
        try:
            pause = self._poll_and_dispatch()
        except StoreError as error:
            self._database_outage.report(error)
            self._fetcher.note_outage()
            self._probe.note_step("The database is not usable.")
        except BrokerUnavailable as error:
            self._broker_outage.report(error)
            self._probe.note_step("The broker is not available.")
        except Exception as error:
            self._scheduling_outage.report(f"Scheduling failed: {describe_error(error)}", unexpected=True)
            self._probe.note_step("Scheduling failed.")
        else:
            self._database_outage.end()
            self._scheduling_outage.end()
            self._is_backing_off = False
            self._probe.note_step(None if self._membership.is_member else "Standing by.")
            return pause
        self._uptime.interrupt()
        self._is_in_burst = False
        self._is_backing_off = True
        return POLL

    def _poll_and_dispatch(self) -> float:
        """Send what is due, if anything is. Returns the seconds to wait before the next step."""
        if not self._is_in_burst:
            self._dispatcher.record_all()
        # After sleeping until a due time, send at once: asking again what is due would delay the run.
        plan, take = self._are_due(*self._awaited)
        self._awaited = None, None
        if (plan or take) and self._membership.is_current:
            self._dispatch(plan, take)
            return 0
        was_member = self._membership.is_member
        if not self._membership.maintain():
            self._is_in_burst = False
            return POLL
        if not was_member:
            self._maintenance.wake()
        if self._periodic_tasks and not self._periodic_tasks.is_caught_up():
            return _QUICKEST_POLL
        self._clock_monitor.check()
        if self._is_in_burst:
            self._uptime.downtime_cutoff(self._store.clock.now())
            self._dispatch(plan=True, take=True)
            return 0
        times = self._store.read(due.next_times, self._fetcher.due_checks)
        now = self._store.clock.now()
        self._uptime.downtime_cutoff(now)
        wait = min(((moment - now).total_seconds() for moment in times if moment), default=float("inf"))
        if wait <= 0:
            return 0 if self._dispatch(*self._are_due(*times)) else _POLL_WHILE_LOCKED
        # With news arriving, a poll is only a fallback, and can share the wake-up of the check-in.
        self._membership.is_resting = is_resting = self._listener.is_subscribed and self._maintenance.is_idle
        self._poll = min(self._poll * 1.5, 2 * POLL if is_resting else POLL)
        if wait > self._poll + _NO_POLL_WITHIN:
            return self._poll
        self._awaited = times
        return wait

    def _are_due(self, *times: datetime | None) -> list[bool]:
        now = self._store.clock.now()
        return [moment is not None and moment <= now for moment in times]

    def _dispatch(self, plan: bool, take: bool) -> bool:
        """Fetch and publish one round of runs. Returns False if there was nothing to do."""
        producer = self._broker.producer()
        # Nothing more is planned until what a failing broker left behind has gone out.
        is_recovering = self._broker_outage.is_on
        try:
            fetched = self._dispatcher.dispatch(producer, plan and not is_recovering, take or is_recovering)
        except BrokerUnavailable as error:
            self._broker.drop()
            raise self._broker.unavailable(error) from None
        self._broker_outage.end()
        self._is_in_burst = self._dispatcher.is_in_burst
        if fetched.has_waiters:
            self._poll = _QUICKEST_POLL  # a worker will free the lock, and may have no way to tell us
        return not fetched.is_empty or is_recovering

    def close(self) -> None:
        self._listener.stop()
        with suppress(StoreError):
            self._dispatcher.record_all()
            self._membership.leave()
        with suppress(StoreError):
            self._maintenance.stop()
        if self._periodic_tasks:
            self._periodic_tasks.stop()
        with suppress(ValueError):
            self._store.listeners.remove(self._on_own_commit)
        self._dispatcher.close()
        self._broker.close()
        self._probe.close()
