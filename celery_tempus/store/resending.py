"""Runs whose messages are in the broker, or should be."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Select, and_, func, or_, select

from celery_tempus.store import claims, endings
from celery_tempus.store.prebuilt import moment, prebuilt
from celery_tempus.store.tables import Tables
from celery_tempus.store.tx import Row, Tx

BATCH = 500
FIRST_RESEND = timedelta(seconds=10)
_MOST_DOUBLINGS = 7


@prebuilt
def _lanes(tables: Tables) -> Any:
    c = tables.runs.c
    query = select(c.queue, c.priority, func.count().label("number"), func.min(c.sent_at).label("oldest"))
    return query.where(c.state == "queued", c.sent_at < moment("before")).group_by(c.queue, c.priority)


def lanes(tx: Tx, sent_before: datetime) -> Sequence[Row]:
    """Each queue and priority where runs wait, with their `number` and when the `oldest` was sent."""
    return tx.all(_lanes(tx.tables), {"before": sent_before})


def any_unheld(tx: Tx, lane: Row, gone_before: datetime, held: Collection[str]) -> bool:
    return any(row.id not in held for row in tx.all(_gone(tx, lane, gone_before).limit(len(held) + 1)))


def resend(tx: Tx, lane: Row, gone_before: datetime, held: Collection[str], only_once: bool) -> int:
    c = tx.tables.runs.c
    waits = [
        and_(
            c.resends == count if count < _MOST_DOUBLINGS else c.resends >= count,
            c.sent_at < tx.now - FIRST_RESEND * 2**count,
        )
        for count in range(1 if only_once else _MOST_DOUBLINGS + 1)
    ]
    rows = _lock_unheld(tx, _gone(tx, lane, gone_before).where(or_(*waits)), held)
    claims.send_again(tx, rows, resends=c.resends + 1)
    return len(rows)


def give_up(tx: Tx, lane: Row, gone_before: datetime, held: Collection[str]) -> int:
    rows = _lock_unheld(tx, _gone(tx, lane, gone_before), held)
    reason = "Its message left the queue unclaimed, and a worker without Tempus may have run it."
    endings.end(tx, rows, "sent", reason)
    return len(rows)


def untrack(tx: Tx, queues: Collection[str]) -> int:
    """End, as `sent`, a batch of the runs that wait in these queues."""
    c = tx.tables.runs.c
    query = select(c.seq, c.id, c.lock_wanted).where(c.state == "queued", c.queue.in_(queues))
    rows = _lock_unheld(tx, query, ())
    endings.end(tx, rows, "sent", "A worker without Tempus consumes its queue.")
    return len(rows)


def _gone(tx: Tx, lane: Row, before: datetime) -> Select[Any]:
    c = tx.tables.runs.c
    return select(c.seq, c.id, c.lock_wanted).where(
        c.state == "queued", c.queue == lane.queue, c.priority == lane.priority, c.sent_at < before
    )


def _lock_unheld(tx: Tx, query: Select[Any], held: Collection[str]) -> list[Row]:
    query = query.order_by(tx.tables.runs.c.seq).limit(BATCH + len(held))
    return [row for row in tx.all(query.with_for_update(skip_locked=True)) if row.id not in held][:BATCH]
