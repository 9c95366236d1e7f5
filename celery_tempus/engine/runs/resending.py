"""Runs whose messages are in the broker, or should be."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Select, and_, func, or_, select

from celery_tempus.db.prebuilt import moment, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.cluster import queues, workers
from celery_tempus.engine.runs import claims, endings, runs

BATCH = 500
FIRST_RESEND = timedelta(seconds=10)
_MOST_DOUBLINGS = 7
_MOST_VANISHINGS = 2
_DEPARTURE_REMEMBERED = timedelta(minutes=5)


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


class Resent(NamedTuple):
    sealed: int = 0
    plain: int = 0  # after their second vanishing
    given_up: int = 0


def resend(
    tx: Tx, lane: Row, gone_before: datetime, held: Collection[str], is_sure: bool, only_once: bool = False
) -> Resent:
    """Put a batch of runs whose messages seem to be gone back in the outbox, each time after a longer wait.

    With `is_sure`, it counts against the queue, unless a worker that has left took the message with it.
    """
    c = tx.tables.runs.c
    waits = [
        and_(
            c.resends == count if count < _MOST_DOUBLINGS else c.resends >= count,
            c.sent_at < tx.now - FIRST_RESEND * 2**count,
        )
        for count in range(1 if only_once else _MOST_DOUBLINGS + 1)
    ]
    rows = _lock_unheld(tx, _gone(tx, lane, gone_before).where(or_(*waits)), held)
    sealed = [row for row in rows if row.sealed_at == row.sent_at]
    # Only 0.1.0 leaves a plain message `queued`. Any worker may have run it.
    unsealed = [row for row in rows if row.sealed_at != row.sent_at]
    endings.end(tx, unsealed, "sent", "Its message left the queue unclaimed, and any worker may have run it.")
    excused = workers.lately_held(tx, _DEPARTURE_REMEMBERED) if sealed and is_sure else set()
    vanished = [row for row in sealed if is_sure and row.id not in excused]
    runs.update(tx, vanished, vanished=c.vanished + 1)
    if plain := [row for row in vanished if row.vanished + 1 >= _MOST_VANISHINGS]:
        runs.update(tx, plain, plain_attempt=c.attempt)
        queues.untrack(tx, lane.queue)
    claims.send_again(tx, sealed, resends=c.resends + 1)
    return Resent(len(sealed) - len(plain), len(plain), len(unsealed))


def _gone(tx: Tx, lane: Row, before: datetime) -> Select[Any]:
    c = tx.tables.runs.c
    return select(c.seq, c.id, c.lock_wanted, c.sent_at, c.sealed_at, c.vanished).where(
        c.state == "queued", c.queue == lane.queue, c.priority == lane.priority, c.sent_at < before
    )


def _lock_unheld(tx: Tx, query: Select[Any], held: Collection[str]) -> list[Row]:
    query = query.order_by(tx.tables.runs.c.seq).limit(BATCH + len(held))
    return [row for row in tx.all(query.with_for_update(skip_locked=True)) if row.id not in held][:BATCH]
