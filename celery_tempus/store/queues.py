"""Which queues are tracked: those where Tempus workers are known and no other consumer is seen."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select

from celery_tempus.store.tx import Tx

TEMPUS_REMEMBERED = timedelta(days=7)
FOREIGN_REMEMBERED = timedelta(minutes=10)


@dataclass(frozen=True, slots=True)
class Tracking:
    known: frozenset[str] = frozenset()
    foreign: frozenset[str] = frozenset()

    def covers(self, queue: str) -> bool:
        return queue in self.known and queue not in self.foreign


def tracking(tx: Tx) -> Tracking:
    rows = tx.all(select(tx.tables.queues))
    known_since, foreign_since = tx.now - TEMPUS_REMEMBERED, tx.now - FOREIGN_REMEMBERED
    return Tracking(
        frozenset(row.name for row in rows if row.tempus_seen_at and row.tempus_seen_at > known_since),
        frozenset(row.name for row in rows if row.foreign_seen_at and row.foreign_seen_at > foreign_since),
    )


def note_consumers(tx: Tx, names: Collection[str], *, foreign: bool = False) -> None:
    table = tx.tables.queues
    if names:
        seen = {"foreign_seen_at" if foreign else "tempus_seen_at": tx.now}
        tx.insert(table, [{"name": name, **seen} for name in sorted(names)], skip_duplicates=True)
        tx.execute(table.update().where(table.c.name.in_(names)).values(seen))
