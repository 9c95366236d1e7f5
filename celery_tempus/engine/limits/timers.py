"""When to look again at the runs that wait for a key: a slot was freed, or a time has come."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import select, union_all

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import NOW, by_key, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Tx, chunks
from celery_tempus.model.limit_keys import RunLimit

BATCH = 200


@by_key
def _of_keys(tables: Tables, dialect: Dialect) -> Any:
    c = tables.limit_timers.c
    return select(c.limit_key, c.at).where(dialect.among(c.limit_key, "keys"))


def _set(tx: Tx, keys: Collection[str]) -> dict[str, datetime]:
    query = _of_keys(tx.tables, tx.dialect)
    return {key: at for some in chunks(keys) for key, at in tx.all(query, {"keys": tx.dialect.listed(some)})}


def set_for(tx: Tx, times: Mapping[RunLimit, datetime]) -> None:
    """Have these keys, whose limits are locked, looked at by these times."""
    rows: dict[str, dict[str, Any]] = {
        limit.key: {"limit_key": limit.key, "limit_name": limit.name, "at": at, "set_at": tx.now}
        for limit, at in sorted(times.items(), key=lambda item: item[1], reverse=True)
    }
    earlier = _set(tx, rows)
    tx.insert(tx.tables.limit_timers, [row for key, row in rows.items() if key not in earlier])
    sooner = [rows[key] for key, at in earlier.items() if rows[key]["at"] < at]
    tx.update_each(tx.tables.limit_timers, sooner)


@prebuilt
def _due(tables: Tables) -> Any:
    slots, timers = tables.limit_slots.c, tables.limit_timers.c
    freed = select(slots.limit_name, slots.limit_key).where(slots.phase == "freed").order_by(slots.seq)
    timed = select(timers.limit_name, timers.limit_key).where(timers.at <= NOW).order_by(timers.at)
    return union_all(*(select(query.limit(BATCH).subquery()) for query in (freed, timed)))


def due(tx: Tx) -> set[RunLimit]:
    """Return a batch of the keys that are to be looked at now."""
    return {RunLimit(*row) for row in tx.all(_due(tx.tables), {"now": tx.now})}


@by_key
def _clear(tables: Tables, dialect: Dialect) -> Any:
    return tables.limit_timers.delete().where(dialect.among(tables.limit_timers.c.limit_key, "keys"))


def clear_due(tx: Tx, keys: Collection[str], now: datetime) -> set[str]:
    """Delete the timers of these keys that are due, and return their keys."""
    found = {key for key, at in _set(tx, keys).items() if at <= now}
    for some in chunks(found):
        tx.execute(_clear(tx.tables, tx.dialect), {"keys": tx.dialect.listed(some)})
    return found
