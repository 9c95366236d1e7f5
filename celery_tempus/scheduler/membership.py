"""Registers this beat among the others, and keeps the stored jobs in line with what they declare."""

from __future__ import annotations

import logging
import os
import socket
import time
import uuid
from collections.abc import Sequence
from datetime import datetime, timedelta

from celery_tempus.broker.redis_link import RedisLink
from celery_tempus.context import Context
from celery_tempus.db.dialects import CALL_TIMEOUT, CONNECT_TIMEOUT
from celery_tempus.db.transaction import Row
from celery_tempus.engine.cluster import replicas
from celery_tempus.errors import StoreError
from celery_tempus.model.text import as_name
from celery_tempus.model.timing import longest_gap
from celery_tempus.queries import health
from celery_tempus.scheduler.duplicate_beats import DuplicateBeatDetector
from celery_tempus.scheduler.scheduling_uptime import SchedulingUptime
from celery_tempus.sources.declarations import Declarations

logger = logging.getLogger("celery_tempus")

_CHECK_IN_EVERY = timedelta(seconds=1)
_CHECK_IN_WHILE_RESTING = timedelta(seconds=2)
_LONG_SILENCE = replicas.ALIVE_FOR * 0.7  # enough for the others to have lapsed, if they shared it
# After an outage of the database, the others may be missing only until their calls time out.
_TIME_TO_RETURN = CALL_TIMEOUT + CONNECT_TIMEOUT
_OTHER_APP = (
    "{store} belongs to the app {other!r}, so no job of {app!r} is scheduled. Give {app!r} a "
    "tempus_table_prefix or a database of its own. If it is the same app under a new name, run "
    "`tempus rename-app {app}`."
)
_DUPLICATE = (
    "the beat {other} schedules the same jobs of {app!r} on this broker from another file than {store}, "
    "so they would fire twice. Give both the same tempus_database_url."
)


class Membership:
    """Decides whether this beat may schedule. It stands by if the store or the jobs are another's."""

    def __init__(self, context: Context, declarations: Declarations, uptime: SchedulingUptime) -> None:
        name = as_name(f"{socket.gethostname()}:{os.getpid()}")
        self.me = replicas.Identity(uuid.uuid4().hex, name, context.name)
        self.is_member = False
        self.is_resting = False  # nothing is new, and news would wake this beat
        self.broker_error: str | None = None  # `Maintenance` finds it, and each check-in records it
        self._store = context.store
        self._declarations = declarations
        self._uptime = uptime
        self._duplicates = (
            DuplicateBeatDetector(RedisLink(context.app, context.settings), self.me)
            if self._store.is_default_file
            else None
        )
        self._may_rest = longest_gap(context.settings.grace) > 2 * _CHECK_IN_WHILE_RESTING
        self._others: set[str] = set()
        self._checked_in_at: datetime | None = None
        self._reload_count: int | None = None
        self._must_declare = True
        self._must_reload = False
        self._must_recheck_jobs = False
        self._heard_at: datetime | None = None
        self._last_join: datetime | None = None
        self._no_retiring_until = float("-inf")
        self._standing_by: str | None = None
        self._is_drifting = False

    @property
    def is_current(self) -> bool:
        """Whether this beat is registered, and has checked in lately enough to send straight away."""
        last = self._checked_in_at
        return (
            self.is_member and last is not None and abs(self._store.clock.now() - last) < 2 * self._interval
        )

    @property
    def _interval(self) -> timedelta:
        return _CHECK_IN_WHILE_RESTING if self.is_resting and self._may_rest else _CHECK_IN_EVERY

    def check_in_soon(self) -> None:
        self._checked_in_at = None

    def reload_soon(self) -> None:
        self._must_reload = True
        self.check_in_soon()

    def maintain(self) -> bool:
        """Check in if it is time, and store the declared jobs if needed. Returns whether to schedule."""
        now, last = self._store.clock.now(), self._checked_in_at
        if last is None or abs(now - last) >= self._interval:
            try:
                self.is_member = not self._has_older_duplicate() and (
                    self._check_in() or (self._join() and self._check_in())
                )
            except StoreError:
                self._delay_retiring()
                raise
            self._checked_in_at = self._store.clock.now()
        if self.is_member:
            self._reconcile()
        return self.is_member

    def _reconcile(self) -> None:
        """Store the declared jobs: at the start, on `jobs reload`, and when another beat has left."""
        may_retire = time.monotonic() >= self._no_retiring_until
        if self._must_reload:
            self._declarations.read_job_sources()
            self._store.write(replicas.redeclare, self.me, self._declarations.digests())
            self._must_reload, self._must_declare = False, True
        if self._must_declare:
            self._declarations.reconcile(may_retire=may_retire)
            self._store.autocommit(replicas.note_refusals, self.me, self._declarations.refused)
            self._must_declare, self._must_recheck_jobs = False, not may_retire
        elif self._must_recheck_jobs and may_retire:
            # What a live replica declares stays, or old and new ones would take turns during a deploy.
            self._declarations.reconcile(respected=self._store.read(replicas.digests_of_others, self.me))
            self._store.autocommit(replicas.note_refusals, self.me, self._declarations.refused)
            self._must_recheck_jobs = False

    def _delay_retiring(self) -> None:
        """Retire no job for a while: the beats that declare it may only be cut off from the database."""
        self._no_retiring_until = time.monotonic() + _TIME_TO_RETURN

    def _check_in(self) -> bool:
        clock = self._store.clock
        live = self._store.autocommit(
            lambda tx: replicas.check_in(
                tx, self.me, self._uptime.serving_since(tx.now), clock.drift, self.broker_error
            )
        )
        if not live:
            return False
        others = [row for row in live if row.id != self.me.id]
        self._uptime.adopt(others, clock.now())
        self._note_departures(live)
        self._must_reload |= self._reload_count not in (None, live[0].reload_count)
        self._reload_count = live[0].reload_count
        self._report_drift(clock.drift)
        return True

    def _note_departures(self, live: Sequence[Row]) -> None:
        now, last_join = self._store.clock.now(), live[0].beat_seen_at
        if self._heard_at and now - self._heard_at > _LONG_SILENCE:
            self._delay_retiring()
        others = {row.id for row in live} - {self.me.id}
        came_and_went = last_join not in (self._last_join, *(row.started_at for row in live))
        self._must_recheck_jobs |= came_and_went or bool(self._others - others)
        self._others, self._heard_at, self._last_join = others, now, last_join

    def _join(self) -> bool:
        other_app = self._store.write(
            replicas.join, self.me, self._declarations.digests(), self._declarations.refused
        )
        if other_app:
            self._stand_by(_OTHER_APP, other_app)
            return False
        logger.info("Scheduling from %s.", self._store)
        self._standing_by = None
        self._must_recheck_jobs = True  # whoever came and went meanwhile was not seen
        return True

    def _has_older_duplicate(self) -> bool:
        if self._duplicates is None:
            return False
        self._store.autocommit(lambda tx: None)  # makes the file, which has the store's id
        older_beat = self._duplicates.older_beat(self._store.id, self._declarations.fingerprints)
        if older_beat:
            self._stand_by(_DUPLICATE, older_beat)
            if self.is_member:
                self._store.autocommit(replicas.leave, self.me)
        return older_beat is not None

    def _stand_by(self, template: str, other: str) -> None:
        message = template.format(other=other, app=self.me.app, store=self._store)
        if message != self._standing_by:
            logger.error("Standing by: %s", message)
        self._standing_by = message
        self._store.autocommit(replicas.note_standing_by, message)

    def _report_drift(self, drift: float) -> None:
        was_drifting, self._is_drifting = self._is_drifting, abs(drift) > health.MOST_DRIFT
        if self._is_drifting and not was_drifting:
            logger.warning(
                "This machine's clock is %s. Runs follow the database's.", health.describe_drift(drift)
            )

    def leave(self) -> None:
        if self._duplicates:
            self._duplicates.leave()
        if self.is_member:
            self._store.autocommit(replicas.leave, self.me)
