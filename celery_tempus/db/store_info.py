"""The one row that describes the store itself."""

from __future__ import annotations

from sqlalchemy import false, select

from celery_tempus.db.transaction import Row, Tx


def read(tx: Tx) -> Row:
    return tx.first(select(tx.tables.state))


def lock(tx: Tx) -> Row:
    """Lock the row, so that the rare transactions that must see each other's work run one at a time."""
    return tx.first(select(tx.tables.state).with_for_update())


def lock_if_sqlite(tx: Tx) -> None:
    """Take SQLite's one lock in a caller's transaction. It has no FOR UPDATE to keep what is read true."""
    if tx.dialect.shares_one_connection:
        tx.execute(tx.tables.state.update().where(false()).values(id=tx.tables.state.c.id))


def ask_for_reload(tx: Tx) -> None:
    """Make every beat read `tempus_jobs` again."""
    table = tx.tables.state
    tx.execute(table.update().values(reload_count=table.c.reload_count + 1))
    tx.after_commit.notices.append("reload")
