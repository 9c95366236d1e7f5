"""The leader's chores, on threads of their own so that they delay no run."""

from __future__ import annotations

import logging
import random
import threading
from collections.abc import Callable
from datetime import datetime, timedelta

from celery_tempus.client.context import Context
from celery_tempus.errors import StoreError, StoreUnavailable
from celery_tempus.model.text import describe_error
from celery_tempus.scheduler.membership import Membership
from celery_tempus.scheduler.pruner import Pruner
from celery_tempus.scheduler.resend import Resender
from celery_tempus.scheduler.watchdog import Watchdog
from celery_tempus.store import rescue
from celery_tempus.store.tx import Tx
from celery_tempus.sync.contact import Contact
from celery_tempus.sync.election import Election
from celery_tempus.sync.outage import Outage

logger = logging.getLogger("celery_tempus")

_PASS_EVERY = 1.0
_BREAK_IN_CONTACT = timedelta(seconds=5)
_LOOK_EVERY = timedelta(seconds=5)
_TIME_TO_SETTLE = timedelta(seconds=3)  # what piled up during an outage is no new problem


class Upkeep:
    def __init__(self, context: Context, membership: Membership) -> None:
        self._context = context
        self._store = context.store
        self._membership = membership
        self._election = Election(context.store, membership.me.id)
        self._resender = Resender(context)
        self._watchdog = Watchdog(context)
        self._pruner = Pruner(context.store)
        self._contact = Contact(_BREAK_IN_CONTACT)
        self._looked_at: datetime | None = None
        self._has_more_to_prune = False
        self._is_stopped = False
        self._campaigning = threading.Lock()
        self._wakes = {"upkeep": threading.Event(), "resending": threading.Event()}

    def start(self) -> None:
        for name, step in (("upkeep", self._do_chores), ("resending", self._resend)):
            threading.Thread(target=self._run, args=(name, step), name=f"tempus-{name}", daemon=True).start()

    def wake(self) -> None:
        self._wakes["upkeep"].set()

    def stop(self) -> None:
        with self._campaigning:
            self._is_stopped = True
            for wake in self._wakes.values():
                wake.set()
            self._election.resign()

    def _run(self, name: str, step: Callable[[], float]) -> None:
        self._context.app.set_current()
        fault, wake = Outage(name.capitalize(), "Beat keeps trying."), self._wakes[name]
        while not self._is_stopped:
            pause = _PASS_EVERY
            try:
                pause = step()
                fault.end()
            except StoreUnavailable:
                self._contact.interrupt()  # the scheduling loop reports it
            except Exception as error:
                fault.report(
                    f"{name.capitalize()} failed: {describe_error(error)}",
                    unexpected=not isinstance(error, StoreError),
                )
            wake.wait(pause * random.uniform(0.8, 1.2))  # so that replicas do not campaign in step
            wake.clear()

    def _resend(self) -> float:
        if self._election.is_leader:
            return self._resender.step()
        self._resender.close()
        return _PASS_EVERY

    def _do_chores(self) -> float:
        with self._campaigning:
            if self._is_stopped or not self._membership.is_member:
                self._election.resign()
                return _PASS_EVERY
            is_leader = self._election.campaign()
        contact = self._contact.note(self._store.now())
        if not is_leader:
            return _PASS_EVERY
        is_behind = False
        if self._store.read(rescue.is_needed, self._context.settings.worker_lease):
            lost, expired = self._store.write(self._rescue), self._store.write(rescue.expire)
            for run_id in lost:
                logger.warning("Run %s lost its worker.", run_id)
            is_behind = rescue.BATCH in (len(lost), expired)
        now, every = self._store.clock.now(), min(_LOOK_EVERY, self._context.settings.alert_after / 2)
        is_time = contact >= _TIME_TO_SETTLE and (
            self._looked_at is None or abs(now - self._looked_at) >= every
        )
        if is_time:
            self._looked_at = now
            self._watchdog.look(self._membership.is_serving)
        if is_time or self._has_more_to_prune:
            self._has_more_to_prune = self._pruner.prune()
        return 0 if is_behind else _PASS_EVERY

    def _rescue(self, tx: Tx) -> list[str]:
        # Workers could not renew their leases while the database was away. They get time to come back.
        lease = self._context.settings.worker_lease
        return rescue.rescue(tx, lease) if self._contact.note(tx.now) >= lease * 0.8 else []
