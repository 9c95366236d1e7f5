"""Which queues are tracked: those where workers with Tempus are known, and no other kind was seen lately.

This decides only which kind of message is sent. A wrong belief delays a run and never doubles it.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import case, func, literal, select

from celery_tempus.db.planner_hints import newest_with
from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Tx
from celery_tempus.db.types import Moment
from celery_tempus.engine.cluster import workers

TEMPUS_REMEMBERED = timedelta(days=7)
FOREIGN_REMEMBERED = timedelta(minutes=10)
_LATELY = timedelta(minutes=10)
_SENT_RUNS_LOOKED_AT = 5000


@dataclass(frozen=True, slots=True)
class Tracking:
    """The queues with Tempus workers (`known`), and those with another kind (`foreign`)."""

    known: frozenset[str] = frozenset()
    foreign: frozenset[str] = frozenset()

    def covers(self, queue: str) -> bool:
        return queue in self.known and queue not in self.foreign


@prebuilt
def _all(tables: Tables) -> Any:
    return select(tables.queues)


def tracking(tx: Tx) -> Tracking:
    rows = tx.all(_all(tx.tables))
    known_since, foreign_since = tx.now - TEMPUS_REMEMBERED, tx.now - FOREIGN_REMEMBERED
    known = {row.name for row in rows if row.unsealer_seen_at and row.unsealer_seen_at > known_since}
    foreign = {row.name for row in rows if row.foreign_seen_at and row.foreign_seen_at > foreign_since}
    return Tracking(frozenset(known), frozenset(foreign | workers.queues_of_older_releases(tx)))


def note_consumers(tx: Tx, names: Collection[str], *, foreign: bool = False) -> None:
    """Record that a worker with Tempus consumes these queues or, with `foreign`, one of another kind."""
    _stamp(tx, names, *(["foreign_seen_at"] if foreign else ["tempus_seen_at", "unsealer_seen_at"]))


def untrack(tx: Tx, name: str) -> None:
    """Stop sealing messages for a queue from which they keep vanishing."""
    _stamp(tx, [name], "foreign_seen_at", "untracked_at")


def _stamp(tx: Tx, names: Collection[str], *columns: str) -> None:
    table = tx.tables.queues
    if names:
        seen = dict.fromkeys(columns, tx.now)
        tx.insert(table, [{"name": name, **seen} for name in sorted(names)], skip_duplicates=True)
        tx.execute(table.update().where(table.c.name.in_(names)).values(seen))


def lately_untracked(tx: Tx) -> set[str]:
    """Return the queues whose runs have lately ended `sent`."""
    c = tx.tables.runs.c
    latest = newest_with(tx.dialect, select(c.queue, c.sent_at), c.state, "sent")
    rows = latest.limit(_SENT_RUNS_LOOKED_AT).subquery().c
    return set(
        tx.column(
            select(rows.queue).where(rows.queue.is_not(None), rows.sent_at > tx.now - _LATELY).distinct()
        )
    )


def unserved(tx: Tx) -> dict[str, datetime]:
    c = tx.tables.queues.c
    return dict(tx.all(select(c.name, c.unserved_since).where(c.unserved_since.is_not(None))))


def note_unserved(tx: Tx, names: Collection[str]) -> None:
    """Record that these queues, and no others, have messages and no consumer."""
    table = tx.tables.queues
    tx.insert(table, [{"name": name} for name in sorted(names)], skip_duplicates=True)
    since = case((table.c.name.in_(names), func.coalesce(table.c.unserved_since, literal(tx.now, Moment))))
    tx.execute(
        table.update()
        .where(table.c.name.in_(names) | table.c.unserved_since.is_not(None))
        .values(unserved_since=since)
    )
