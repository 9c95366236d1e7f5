"""The leader's lease, judged by the database's clock."""

from __future__ import annotations

from datetime import datetime, timedelta

from sqlalchemy import select

from celery_tempus.store.tx import Tx

LEASE = timedelta(seconds=6)


def take(tx: Tx, replica_id: str) -> datetime | None:
    """When this replica's lease ends, or None if another holds it."""
    table, until = tx.tables.leader, tx.now + LEASE
    # A lease that ends later than any could was written before the clock was set back.
    is_free = table.c.replica.is_(None) | ~table.c.until.between(tx.now, until + LEASE)
    statement = table.update().where(is_free | (table.c.replica == replica_id))
    return until if tx.execute(statement.values(replica=replica_id, until=until)).rowcount else None


def give_up(tx: Tx, replica_id: str) -> None:
    table = tx.tables.leader
    if tx.execute(table.update().where(table.c.replica == replica_id).values(replica=None)).rowcount:
        tx.news.notices.append("resign")


def current(tx: Tx) -> str | None:
    c = tx.tables.leader.c
    replica_id: str | None = tx.scalar(select(c.replica).where(c.until > tx.now))
    return replica_id
