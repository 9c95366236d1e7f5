"""Elects the beat that does the maintenance. Two leaders at once only waste work: all of it can repeat."""

from __future__ import annotations

import logging
from datetime import datetime

from celery_tempus.db.store import Store
from celery_tempus.engine.cluster import leader

logger = logging.getLogger("celery_tempus")


class Election:
    """This replica's bid for the leader's lease."""

    def __init__(self, store: Store, replica_id: str) -> None:
        self._store = store
        self._replica_id = replica_id
        self._until: datetime | None = None

    @property
    def is_leader(self) -> bool:
        until = self._until
        return until is not None and self._store.clock.now() < until

    def campaign(self) -> bool:
        """Renew the leader lease, or take it if it is free. Returns whether this replica is the leader."""
        left = self._until and self._until - self._store.clock.now()
        # More than a whole lease is left only if the clock was set back, and then another may have taken it.
        if not left or not leader.LEADER_LEASE * 0.7 <= left <= leader.LEADER_LEASE:
            led_before = self._until is not None
            self._until = self._store.autocommit(leader.take, self._replica_id)
            if led_before != (self._until is not None):
                logger.info("This replica %s the maintenance.", "no longer leads" if led_before else "leads")
        return self.is_leader

    def resign(self) -> None:
        if self._until is not None:
            self._until = None
            self._store.autocommit(leader.give_up, self._replica_id)
