"""A limited run's claim, which alone decides whether its body may start.

Claims that share a key take turns. So each first writes all else as if it had won, and only then locks,
counts and commits. Admission takes no part in these locks: at worst it sends a message in vain.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.limits import allowances, slots
from celery_tempus.model.limit import parse_rate
from celery_tempus.model.limit_keys import RunLimit
from celery_tempus.model.text import fraction

Windows = Mapping[str, timedelta]  # of rates, by key

_LOCKS = 1024  # keys share them, so that no key needs a row of its own. Every process must agree on it.


def take_slots(tx: Tx, row: Row, limits: Sequence[RunLimit]) -> None:
    """Give a locked run a running slot of each limit. Nobody sees them unless `confirm` agrees."""
    held, keys = slots.held_by(tx, [row.seq]), {limit.key for limit in limits}
    slots.mark(tx, [slot for slot in held if slot.limit_key in keys], "running")
    slots.mark(tx, [slot for slot in held if slot.limit_key not in keys], "freed")
    ages = {slot.limit_key: abs(tx.now - slot.at) for slot in held}
    slots.add(tx, [(row.seq, limit, "") for limit in limits if limit.key not in ages], "running", tx.now)
    if row.state == "pending":
        slots.delete(tx, tx.tables.limit_waits, "run_seq", [row.seq])
    # No timer runs for a rate's line behind an old offer, since nobody knew when that would start.
    half = slots.OFFER_HOLDS_ALL_FOR / 2
    slots.wake(tx, [limit for limit in limits if ages.get(limit.key, timedelta(0)) >= half])


def confirm(tx: Tx, limits: Sequence[RunLimit]) -> Windows | None:
    """Count, with the run's own slots. If no limit is exceeded, return the rates that it must `spend`."""
    if not limits:
        return {}
    allowed = allowances.read(tx, limits)
    _lock(tx, {int(fraction(limit.key) * _LOCKS) for limit in limits})
    usage = slots.Usage(tx, allowed)
    usage.load(limits, only_for_claim=True)
    if not all(usage.is_kept(limit) for limit in limits):
        return None
    return {limit.key: parse_rate(rate).window for limit in limits if (rate := allowed[limit.name].rate)}


def spend(tx: Tx, windows: Windows) -> None:
    """Count a start against these rates. It is a claim's last statement, so that the body follows closely."""
    now = tx.clock.now()
    starts = [{"limit_key": key, "at": now, "until": now + window} for key, window in windows.items()]
    tx.insert(tx.tables.limit_starts, starts)


@prebuilt
def _locked(tables: Tables, dialect: Dialect) -> Any:
    c = tables.limit_locks.c
    return select(c.number).where(dialect.among(c.number, "numbers")).order_by(c.number).with_for_update()


def _lock(tx: Tx, numbers: set[int]) -> None:
    """Take these locks in their order, so that runs with several limits cannot deadlock."""
    while numbers := numbers - {
        *tx.column(_locked(tx.tables, tx.dialect), {"numbers": tx.dialect.listed(numbers)})
    }:
        tx.insert(tx.tables.limit_locks, [{"number": each} for each in sorted(numbers)], skip_duplicates=True)
