"""A limited run's claim, which alone decides whether its body may start.

Claims that share a key take turns. So each first writes all else as if it had won, and only then locks,
counts and commits. Admission takes no part in these locks: at worst it sends a message in vain.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import by_key
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.limits import allowances, slots
from celery_tempus.model.limit import parse_rate
from celery_tempus.model.limit_keys import RunLimit
from celery_tempus.model.text import fraction

Windows = Sequence[tuple[str, timedelta]]  # a key and its rate's window, for each start

_LOCKS = 1024  # keys share them, so that no key needs a row of its own. Every process must agree on it.
_LONGEST_WAIT = 0.02  # another worker's claims hold a lock for far less


class Busy(Exception):
    """Someone has kept a key's lock for longer than a batch of claims waits."""


def take_slots(tx: Tx, wanted: Mapping[int, Sequence[RunLimit]]) -> None:
    """Give locked runs, by `seq`, a running slot of each limit. Nobody sees them unless `confirm` agrees."""
    held = slots.held_by(tx, wanted)
    needed = {(seq, limit.key): limit for seq, limits in wanted.items() for limit in limits}
    ages = {(slot.run_seq, slot.limit_key): abs(tx.now - slot.at) for slot in held}
    slots.mark(tx, [slot for slot in held if (slot.run_seq, slot.limit_key) in needed], "running")
    slots.mark(tx, [slot for slot in held if (slot.run_seq, slot.limit_key) not in needed], "freed")
    slots.add(
        tx, [(key[0], limit, "") for key, limit in needed.items() if key not in ages], "running", tx.now
    )
    # No timer runs for a rate's line behind an old offer, since nobody knew when that would start.
    half = slots.OFFER_HOLDS_ALL_FOR / 2
    slots.wake(tx, list({limit for key, limit in needed.items() if ages.get(key, timedelta(0)) >= half}))


def leave_lines(tx: Tx, numbers: Iterable[int]) -> None:
    """Take runs out of their lines, which an old message has started before their turn."""
    slots.delete(tx, tx.tables.limit_waits, "run_seq", numbers)


def confirm(tx: Tx, limits: Sequence[RunLimit], waits: bool = True) -> Windows | None:
    """Count, with the runs' own slots. If no limit is exceeded, return the rates that they must `spend`.

    A limit is listed once for each run that has it. Without `waits`, this raises Busy rather than wait long.
    """
    if not limits:
        return []
    allowed = allowances.read(tx, limits)
    (_lock if waits else _lock_soon)(tx, {int(fraction(limit.key) * _LOCKS) for limit in limits})
    usage = slots.Usage(tx, allowed)
    usage.load(limits, only_for_claim=True)
    starts = Counter(limit.key for limit in limits)
    if not all(usage.is_kept(limit, starts[limit.key]) for limit in limits):
        return None
    return [(limit.key, parse_rate(rate).window) for limit in limits if (rate := allowed[limit.name].rate)]


def spend(tx: Tx, windows: Windows) -> None:
    """Count starts against these rates. It is a claim's last statement, so that the body follows closely."""
    now = tx.clock.now()
    starts = [{"limit_key": key, "at": now, "until": now + window} for key, window in windows]
    tx.insert(tx.tables.limit_starts, starts)


@by_key
def _numbered(tables: Tables, dialect: Dialect, lock: bool, skip_locked: bool) -> Any:
    c = tables.limit_locks.c
    query = select(c.number).where(dialect.among(c.number, "numbers")).order_by(c.number)
    return query.with_for_update(skip_locked=skip_locked) if lock else query


def _others(tx: Tx, numbers: set[int], lock: bool, skip_locked: bool = False) -> set[int]:
    """Select these locks' rows, and return the numbers of those that were not found."""
    query = _numbered(tx.tables, tx.dialect, lock, skip_locked)
    return numbers - {*tx.column(query, {"numbers": tx.dialect.listed(numbers)})}


def _create(tx: Tx, numbers: set[int]) -> None:
    tx.insert(tx.tables.limit_locks, [{"number": each} for each in sorted(numbers)], skip_duplicates=True)


def _lock(tx: Tx, numbers: set[int]) -> None:
    """Take these locks in their order, so that runs with several limits cannot deadlock."""
    while numbers := _others(tx, numbers, lock=True):
        _create(tx, numbers)


def _lock_soon(tx: Tx, numbers: set[int]) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT
    while numbers := _others(tx, numbers, lock=True, skip_locked=True):
        if missing := _others(tx, numbers, lock=False):
            _create(tx, missing)
        elif time.monotonic() > deadline:
            raise Busy
        else:
            time.sleep(_LONGEST_WAIT / 20)
