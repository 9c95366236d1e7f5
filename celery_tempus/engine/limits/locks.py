"""Overlap locks. A lock is a unique column of its run's row, so it ends with the run.

`lock_key` names the lock for good. It is copied to `lock_wanted` while the run is unfinished, and to the
unique `lock_held` while it is its turn. `task_lock` is another lock: a SingletonTask's, while its body runs.

A run that must wait is parked: dispatch no longer sees it. It is only ever parked while the transaction has
locked a run ahead of it, and every run that ends wakes the next in its line, so no wake-up can be lost.
That run is marked `is_awaited`, so one that is not marked, and never waited itself, need not look for a line.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import func, select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.planner_hints import force_index, unindexed
from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.engine.runs import runs

_LOOK_AGAIN = timedelta(milliseconds=50)


def _by_lock(tables: Tables, query: Any) -> Any:
    # For a long list of keys MariaDB trusts statistics that count the NULLs, and reads the whole table.
    return force_index(query, tables.runs, "lock_wanted")


@prebuilt
def _lines(tables: Tables, dialect: Dialect) -> Any:
    c = tables.runs.c
    about = (c.state, c.triggered_by.label("trigger"), c.attempt, c.waited, c.lock_held)
    times = (c.created_at, c.planned_at, c.due_at)
    query = select(c.seq, c.id, c.lock_wanted, *about, *times).where(dialect.among(c.lock_wanted, "keys"))
    return _by_lock(tables, query)


def lines(tx: Tx, keys: Collection[str]) -> dict[str, list[Row]]:
    """Return the unfinished runs of each lock, oldest first."""
    found: dict[str, list[Row]] = defaultdict(list)
    for chunk in chunks(keys):
        rows = tx.all(_lines(tx.tables, tx.dialect), {"keys": tx.dialect.listed(chunk)})
        for row in sorted(rows, key=lambda row: row.seq):
            found[row.lock_wanted].append(row)
    return found


def acquire(tx: Tx, rows: Sequence[Row]) -> list[Row]:
    """Give these locked runs their overlap locks, and return those whose turn it is. The others wait."""
    asking = [row for row in rows if row.lock_key and not row.lock_held]
    if not asking:
        return list(rows)
    c = tx.tables.runs.c
    keys = {row.lock_key for row in asking}
    oldest = select(c.lock_wanted, func.min(c.seq)).where(c.lock_wanted.in_(keys), c.due_at <= tx.now)
    first: dict[str, int] = dict(tx.all(_by_lock(tx.tables, oldest).group_by(c.lock_wanted)))
    first.update(tx.all(select(c.lock_held, c.seq).where(c.lock_held.in_(keys))))
    runs.update(tx, [row for row in asking if first.get(row.lock_key) == row.seq], lock_held=c.lock_key)
    behind = [row for row in asking if first.get(row.lock_key) != row.seq]
    if behind:
        ahead = {first.get(row.lock_key) for row in behind}
        still_ahead = select(c.seq, c.lock_wanted).where(
            c.seq.in_(ahead), c.lock_wanted.is_not(None), c.lock_held.is_not(None) | c.wake_at.is_not(None)
        )
        awaited = tx.all(still_ahead.with_for_update(skip_locked=True))
        runs.update(tx, awaited, is_awaited=True)
        pinned = {row.lock_wanted for row in awaited}
        runs.update(tx, [row for row in behind if row.lock_key in pinned], wake_at=None, waited=True)
        unsure = [row for row in behind if row.lock_key not in pinned]
        runs.update(tx, unsure, wake_at=tx.now + _LOOK_AGAIN, waited=True)
        wake_next(tx, {row.lock_key for row in unsure})
    waiting = {row.seq for row in behind}
    return [row for row in rows if row.seq not in waiting]


def holder(tx: Tx, key: str) -> str | None:
    c = tx.tables.runs.c
    run_id: str | None = tx.scalar(select(c.id).where(c.lock_held == key))
    return run_id


@prebuilt
def _heads(tables: Tables, dialect: Dialect) -> Any:
    c = tables.runs.c
    is_parked = (unindexed(c.state) == "pending") & c.wake_at.is_(None) & ~c.awaits_steps
    query = select(func.min(c.seq)).where(dialect.among(c.lock_wanted, "keys"), is_parked)
    return _by_lock(tables, query).group_by(c.lock_wanted)


def wake_next(tx: Tx, keys: Collection[str]) -> None:
    """Show dispatch the oldest parked run of each of these locks."""
    table = tx.tables.runs
    c = table.c
    for chunk in chunks(keys):
        if heads := tx.column(_heads(tx.tables, tx.dialect), {"keys": tx.dialect.listed(chunk)}):
            is_parked = (c.state == "pending") & c.wake_at.is_(None)
            tx.execute(table.update().where(c.seq.in_(heads), is_parked).values(wake_at=tx.now))
            tx.after_commit.has_work = True
