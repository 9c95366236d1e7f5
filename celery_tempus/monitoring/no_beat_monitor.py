"""Runs in a worker: raises the `no_scheduler` alert when no beat is running, and sends notifications.

The next leader resolves the alert.
"""

from __future__ import annotations

from datetime import datetime, timedelta

from celery_tempus.context import Context
from celery_tempus.engine.cluster import alerts, replicas
from celery_tempus.monitoring.alert_notifier import AlertNotifier
from celery_tempus.monitoring.notification_sender import NotificationSender
from celery_tempus.queries import health

_CHECK_EVERY = timedelta(seconds=3)


class NoBeatMonitor:
    """Raises `no_scheduler` from a worker, and sends notifications meanwhile."""

    def __init__(self, context: Context) -> None:
        self._store = context.store
        self._after = context.settings.alert_after
        self._notifier = AlertNotifier(context)
        self._sender = NotificationSender(context, is_in_worker=True)
        self._checked_at: datetime | None = None
        self._absent_since: datetime | None = None

    def check(self) -> None:
        now = self._store.clock.now()
        if self._checked_at and abs(now - self._checked_at) < min(_CHECK_EVERY, self._after / 4):
            return
        self._checked_at = now
        if self._store.read(replicas.live):
            self._absent_since = None
        elif self._absent_since is None:
            self._absent_since = now
        elif now - self._absent_since >= self._after and not self._store.read(alerts.is_open, "no_scheduler"):
            self._notifier.raise_and_resolve([self._store.read(health.no_scheduler)])
        self._sender.send_due()

    def interrupt(self) -> None:
        """Start the wait again, since no beat could check in while the database was down."""
        self._absent_since = None
