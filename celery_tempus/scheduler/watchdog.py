"""Raises an alert when a problem appears, and again when it is over."""

from __future__ import annotations

import time
from collections import Counter
from datetime import datetime

from celery_tempus.client.context import Context
from celery_tempus.client.notifier import Notifier
from celery_tempus.model.alert import Alert
from celery_tempus.store import alerts, health

_HEARTBEAT_EVERY = 30


class Watchdog:
    def __init__(self, context: Context) -> None:
        self._store = context.store
        self._settings = context.settings
        self._notifier = Notifier(context)
        self._last_skipped: dict[str, datetime] = {}
        self._pinged_at = float("-inf")

    def look(self, is_serving: bool) -> None:
        after = self._settings.alert_after
        found = {
            alert.key: alert
            for alert in self._store.read(health.problems, after, self._settings.alert_streak)
        }
        standing = {alert.key: alert for alert in self._store.read(alerts.standing)}
        new = [alert for key, alert in found.items() if key not in standing]
        over = self._over(found, standing)
        if new or over:
            self._notifier.tell(
                self._store.write(lambda tx: alerts.raise_new(tx, new) + alerts.resolve(tx, over))
            )
        is_time = time.monotonic() - self._pinged_at >= min(_HEARTBEAT_EVERY, after.total_seconds() / 2)
        if is_serving and not found and is_time:
            self._pinged_at = time.monotonic()
            self._notifier.all_is_well()

    def _over(
        self, found: dict[tuple[str, str], Alert], standing: dict[tuple[str, str], Alert]
    ) -> list[Alert]:
        now = self._store.clock.now()
        # A slow job ends its streak with every start. It must not raise a new alert for each run.
        self._last_skipped = {
            # A new leader cannot know when that was, so it starts the wait again.
            **{job: self._last_skipped.get(job, now) for kind, job in standing if kind == "job_skipped"},
            **{subject: now for kind, subject in found if kind == "job_skipped"},
        }
        slow = {job for job, at in self._last_skipped.items() if now - at < self._settings.alert_after}
        counts = Counter(kind for kind, _ in found)
        return [
            alert
            for key, alert in standing.items()
            if key not in found
            and counts[alert.kind] < health.MOST_PER_KIND  # a list that was cut proves nothing
            and not (alert.kind == "runs_unclaimed" and ("no_worker", alert.subject) in found)  # it got worse
            and not (alert.kind == "job_skipped" and alert.subject in slow)
        ]
