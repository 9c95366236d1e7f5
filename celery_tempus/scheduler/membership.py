"""This replica's place among the others: joining, staying visible, and reconciling when one leaves."""

from __future__ import annotations

import logging
import os
import socket
import uuid
from datetime import datetime, timedelta

from celery_tempus.client.context import Context
from celery_tempus.model.text import as_name
from celery_tempus.scheduler.declarations import Declarations
from celery_tempus.scheduler.uptime import Uptime
from celery_tempus.store import replicas

logger = logging.getLogger("celery_tempus")

_CHECK_IN_EVERY = timedelta(seconds=1)


class Membership:
    def __init__(self, context: Context, declarations: Declarations, uptime: Uptime) -> None:
        name = as_name(f"{socket.gethostname()}:{os.getpid()}")
        self.me = replicas.Identity(uuid.uuid4().hex, name, as_name(context.app.main or "__main__"))
        self._store = context.store
        self._declarations = declarations
        self._uptime = uptime
        self._others: set[str] = set()
        self._checked_in_at: datetime | None = None
        self._is_member = False
        self._must_reconcile = True
        self._standing_by_for: str | None = None

    def maintain(self) -> bool:
        """Whether this replica may work."""
        now = self._store.clock.now()
        if self._checked_in_at is None or abs(now - self._checked_in_at) >= _CHECK_IN_EVERY:
            self._is_member = self._check_in() or (self._join() and self._check_in())
            self._checked_in_at = self._store.clock.now()
        if self._is_member and self._must_reconcile:
            self._declarations.reconcile()
            self._must_reconcile = False
        return self._is_member

    def _check_in(self) -> bool:
        clock = self._store.clock
        live = self._store.step(
            lambda tx: replicas.check_in(tx, self.me, self._uptime.serving_since(tx.now), clock.drift)
        )
        if live is None:
            return False
        others = [row for row in live if row.id != self.me.id]
        self._uptime.adopt(others, clock.now())
        present = {row.id for row in others}
        self._must_reconcile |= bool(self._others - present)
        self._others = present
        return True

    def _join(self) -> bool:
        other_app = self._store.write(replicas.join, self.me, self._declarations.names)
        if other_app and other_app != self._standing_by_for:
            logger.error(
                "Standing by: the app %r is scheduling from %s, and a store serves one app. "
                "Give %r a tempus_table_prefix or a database of its own.",
                *(other_app, self._store, self.me.app),
            )
        elif not other_app:
            logger.info("Scheduling from %s.", self._store)
        self._standing_by_for = other_app
        self._must_reconcile = True
        return other_app is None

    def leave(self) -> None:
        if self._is_member:
            self._store.step(replicas.leave, self.me)
