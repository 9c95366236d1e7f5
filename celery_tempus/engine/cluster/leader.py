"""The leader's lease, judged by the database's clock."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, select

from celery_tempus.db.prebuilt import NOW, moment, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Tx

LEADER_LEASE = timedelta(seconds=6)


@prebuilt
def _update_if_free(tables: Tables) -> Any:
    c = tables.leader.c
    # A lease that ends later than any could was written before the clock was set back.
    is_free = c.replica.is_(None) | ~c.until.between(NOW, moment("latest"))
    return tables.leader.update().where(is_free | (c.replica == bindparam("me")))


def take(tx: Tx, replica_id: str) -> datetime | None:
    """Take or renew the leader's lease. Returns its end, or None if another replica holds it."""
    until = tx.now + LEADER_LEASE
    times = {"until": until, "now": tx.now, "latest": until + LEADER_LEASE}
    given = {**times, "replica": replica_id, "me": replica_id}
    return until if tx.execute(_update_if_free(tx.tables), given).rowcount else None


def give_up(tx: Tx, replica_id: str) -> None:
    table = tx.tables.leader
    if tx.execute(table.update().where(table.c.replica == replica_id).values(replica=None)).rowcount:
        tx.after_commit.notices.append("resign")


def current(tx: Tx) -> str | None:
    c = tx.tables.leader.c
    replica_id: str | None = tx.scalar(select(c.replica).where(c.until > tx.now))
    return replica_id
