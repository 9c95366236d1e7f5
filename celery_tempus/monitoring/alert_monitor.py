"""Raises an alert when a problem appears, and again when it is over."""

from __future__ import annotations

import time
from collections import Counter
from datetime import datetime, timedelta

from celery_tempus.context import Context
from celery_tempus.engine.cluster import alerts
from celery_tempus.engine.jobs import deadlines
from celery_tempus.model.alert import Alert
from celery_tempus.monitoring.alert_notifier import AlertNotifier, HeartbeatPinger
from celery_tempus.queries import health

_HEARTBEAT_EVERY = 30
_LONGEST_JUDGING = 5.0  # so that a burst of deadlines delays no other alert for long
# A deploy or a blip causes these for a moment, so they are raised only once they have lasted.
_OFTEN_BRIEF = ("not_sending", "beat_standing_by", "job_without_code")


class AlertMonitor:
    """Compares the present problems with the open alerts, on the leader."""

    def __init__(self, context: Context) -> None:
        self._store = context.store
        self._settings = context.settings
        self._notifier = AlertNotifier(context)
        self._heartbeat = HeartbeatPinger(context.settings.heartbeat_secret_url)
        self._first_found: dict[tuple[str, str], datetime] = {}
        self._last_skipped: dict[str, datetime] = {}
        self._pinged_at = float("-inf")
        self._is_all_well = False
        self._next_deadline: datetime | None = None

    def can_rest(self, seconds: float) -> bool:
        """Whether the last check found nothing, and no deadline or heartbeat is due within this time."""
        until = self._store.clock.now() + timedelta(seconds=seconds)
        is_awaited = self._settings.heartbeat_secret_url and self._ping_in() < seconds
        return self._is_all_well and not is_awaited and (self._next_deadline or until) >= until

    def _ping_in(self) -> float:
        every = min(_HEARTBEAT_EVERY, self._settings.alert_after.total_seconds() / 2)
        return self._pinged_at + every - time.monotonic()

    def check(self) -> bool:
        """Raise and resolve alerts, and ping if all is well. Returns whether any alert began or ended."""
        after = self._settings.alert_after
        missed = self._judge_deadlines()
        found = {alert.key: alert for alert in self._store.read(health.problems, self._settings)}
        # A run that was late and has succeeded since the last check is an alert too, until the next check.
        room = health.MOST_PER_KIND - sum(kind == "deadline_missed" for kind, _ in found)
        found.update([(alert.key, alert) for alert in missed if alert.key not in found][:room])
        open_alerts = {alert.key: alert for alert in self._store.read(alerts.open_alerts)}
        self._first_found = {key: self._first_found.get(key, alert.raised_at) for key, alert in found.items()}
        new = [
            alert
            for key, alert in found.items()
            if key not in open_alerts
            and (alert.kind not in _OFTEN_BRIEF or abs(alert.raised_at - self._first_found[key]) >= after)
        ]
        over = self._resolved(found, open_alerts)
        if new or over:
            self._notifier.raise_and_resolve(new, over)
        self._is_all_well = not (found or open_alerts)
        if not found and self._ping_in() <= 0:
            self._pinged_at = time.monotonic()
            self._heartbeat.ping()
        return bool(new or over)

    def _judge_deadlines(self) -> list[Alert]:
        """Judge the deadlines that have passed, and return the misses."""
        missed: list[Alert] = []
        until = time.monotonic() + _LONGEST_JUDGING
        while (due := self._store.read(deadlines.next_time)) and due <= self._store.clock.now():
            number, found = self._store.write(deadlines.judge)
            missed += found
            if not number or time.monotonic() > until:
                break
        self._next_deadline = due
        return missed

    def _resolved(
        self, found: dict[tuple[str, str], Alert], open_alerts: dict[tuple[str, str], Alert]
    ) -> list[Alert]:
        """Return the open alerts whose problem is surely over."""
        now = self._store.clock.now()
        # A slow job ends its streak with every start. It must not raise a new alert for each run.
        self._last_skipped = {
            # A new leader cannot know when that was, so it starts the wait again.
            **{job: self._last_skipped.get(job, now) for kind, job in open_alerts if kind == "job_skipped"},
            **{subject: now for kind, subject in found if kind == "job_skipped"},
        }
        slow = {job for job, at in self._last_skipped.items() if now - at < self._settings.alert_after}
        counts = Counter(kind for kind, _ in found)
        return [
            alert
            for key, alert in open_alerts.items()
            if key not in found
            and counts[alert.kind] < health.MOST_PER_KIND  # a list that was cut proves nothing
            and not (alert.kind == "runs_unclaimed" and ("no_worker", alert.subject) in found)  # it got worse
            and not (alert.kind == "job_skipped" and alert.subject in slow)
        ]
