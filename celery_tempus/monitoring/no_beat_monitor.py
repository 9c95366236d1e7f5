"""What a worker does in case no beat is running: it says so, and delivers what commits still owe.

The next leader resolves the alert.
"""

from __future__ import annotations

from datetime import datetime, timedelta

from celery_tempus.context import Context
from celery_tempus.engine.cluster import alerts, replicas
from celery_tempus.monitoring.alert_notifier import AlertNotifier
from celery_tempus.monitoring.notification_sender import NotificationSender
from celery_tempus.queries import health

_LOOK_EVERY = timedelta(seconds=3)


class NoBeatMonitor:
    def __init__(self, context: Context) -> None:
        self._store = context.store
        self._after = context.settings.alert_after
        self._notifier = AlertNotifier(context)
        self._courier = NotificationSender(context, is_in_worker=True)
        self._looked_at: datetime | None = None
        self._absent_since: datetime | None = None

    def check(self) -> None:
        now = self._store.clock.now()
        if self._looked_at and abs(now - self._looked_at) < min(_LOOK_EVERY, self._after / 4):
            return
        self._looked_at = now
        if self._store.read(replicas.live):
            self._absent_since = None
        elif self._absent_since is None:
            self._absent_since = now
        elif now - self._absent_since >= self._after and not self._store.read(alerts.is_open, "no_scheduler"):
            self._notifier.raise_and_resolve([self._store.read(health.no_scheduler)])
        self._courier.send_due()

    def interrupt(self) -> None:
        """No beat could show itself while the database was away."""
        self._absent_since = None
