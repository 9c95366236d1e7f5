"""One replica's loop. Every replica plans and dispatches; row locks share the work out."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress

from celery_tempus.client.broker import Broker
from celery_tempus.client.context import Context
from celery_tempus.errors import BrokerUnavailable, StoreError
from celery_tempus.model.text import describe_error
from celery_tempus.scheduler.declarations import Declarations
from celery_tempus.scheduler.dispatch import Dispatcher
from celery_tempus.scheduler.membership import Membership
from celery_tempus.scheduler.upkeep import Upkeep
from celery_tempus.scheduler.uptime import Uptime
from celery_tempus.store import due, planning
from celery_tempus.store.tx import News
from celery_tempus.sync.bus import Listener
from celery_tempus.sync.outage import Outage
from celery_tempus.sync.redis_link import RedisLink

logger = logging.getLogger("celery_tempus")

POLL = 0.5
_QUICKEST_POLL = 0.01
_WHILE_OTHERS_HOLD_IT = 0.02


class Replica:
    def __init__(self, context: Context, declarations: Declarations) -> None:
        self._store = context.store
        self._broker = Broker(context.app)
        self._uptime = Uptime(context.settings.grace)
        self._membership = Membership(context, declarations, self._uptime)
        self._dispatcher = Dispatcher(context, declarations, self._uptime)
        self._upkeep = Upkeep(context, self._membership)
        self._listener = Listener(RedisLink(context.app, context.settings), self._store, self._on_event)
        self._wake: Callable[[], None] = lambda: None
        self._is_backing_off = False
        self._ask_code = {name: entry.schedule and entry.ask for name, entry in declarations.in_code.items()}
        self._poll = POLL
        self._database_outage = Outage("The database", "Beat keeps trying; catch_up covers the wait.")
        self._broker_outage = Outage("The broker", "Beat keeps trying; catch_up covers the wait.")
        self._fault = Outage("Scheduling", "Beat keeps trying.")

    def start(self, wake: Callable[[], None]) -> None:
        """Start the threads beside the loop. They call `wake` when it should take a step early."""
        self._wake = wake
        self._store.listeners.append(self._on_own_news)
        self._listener.start()
        self._upkeep.start()

    def _on_own_news(self, news: News) -> None:
        if news.has_work:
            self._on_event("due")

    def _on_event(self, event: str) -> None:
        if event in ("reload", "resign"):
            self._membership.check_in_soon()
        if event == "resign":
            self._upkeep.wake()
        if not self._is_backing_off:
            self._wake()

    def step(self) -> float:
        """Do a batch of what is due. Returns the seconds until there may be more. Never raises."""
        try:
            pause = self._serve()
        except StoreError as error:
            self._database_outage.report(error)
            self._dispatcher.note_outage()
        except BrokerUnavailable as error:
            self._broker_outage.report(error)
        except Exception as error:
            self._fault.report(f"Scheduling failed: {describe_error(error)}", unexpected=True)
        else:
            self._database_outage.end()
            self._fault.end()
            self._is_backing_off = False
            return pause
        self._uptime.interrupt()
        self._is_backing_off = True
        return POLL

    def _serve(self) -> float:
        self._dispatcher.settle()
        was_member = self._membership.is_member
        if not self._membership.maintain():
            return POLL
        if not was_member:
            self._upkeep.wake()
        plan_at, dispatch_at = self._store.read(due.next_times, self._ask_code)
        now = self._store.clock.now()
        self._uptime.horizon(now)
        wait = min(
            ((moment - now).total_seconds() for moment in (plan_at, dispatch_at) if moment), default=POLL
        )
        if wait > 0:
            self._poll = min(self._poll * 1.5, POLL)
            return min(wait, self._poll)
        return 0 if self._work(must_plan=plan_at is not None and plan_at <= now) else _WHILE_OTHERS_HOLD_IT

    def _work(self, must_plan: bool) -> bool:
        producer = self._broker.producer()
        # Nothing more is planned until what a failing broker left behind has gone out.
        is_recovering = self._broker_outage.is_on
        planned = self._plan() if must_plan and not is_recovering else 0
        try:
            batch = self._dispatcher.dispatch(producer)
        except BrokerUnavailable as error:
            self._broker.drop()
            raise self._broker.unavailable(error) from None
        self._broker_outage.end()
        if batch.has_waiters:
            self._poll = _QUICKEST_POLL  # a worker will free the lock, and may have no way to tell us
        return bool(planned or batch.runs or batch.has_waiters or is_recovering)

    def _plan(self) -> int:
        planned = self._store.write(
            lambda tx: planning.plan(tx, self._uptime.horizon(tx.now), self._ask_code)
        )
        for name, problem in planned.set_aside.items():
            logger.error("Job %r does not fire. %s", name, problem)
        return planned.jobs

    def close(self) -> None:
        self._listener.stop()
        with suppress(StoreError):
            self._dispatcher.settle()
            self._membership.leave()
        with suppress(StoreError):
            self._upkeep.stop()
        with suppress(ValueError):
            self._store.listeners.remove(self._on_own_news)
        self._broker.close()
