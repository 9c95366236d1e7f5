"""Moves the next instants of jobs whose holidays are no longer those that they were planned by."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import select

from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import changes, jobs

_PAGE = 100


def apply_holidays(store: Store) -> None:
    """Give each job with a calendar the next instant that it has by this process's holidays."""
    after = ""
    while rows := store.read(_page, after):
        now, after = store.clock.now(), rows[-1].name
        if names := [row.name for row in rows if jobs.is_out_of_date(row, now)]:
            store.write(_move, names)


def _page(tx: Tx, after: str) -> list[Row]:
    """Return the next running jobs that have a calendar, by name."""
    table = tx.tables.jobs
    c = table.c
    is_running = (c.next_run_at.is_not(None), c.problem.is_(None))
    query = select(table).where(c.name > after, c.calendar_position.is_not(None), *is_running)
    return list(tx.all(query.order_by(c.name).limit(_PAGE)))


def _move(tx: Tx, names: Collection[str]) -> None:
    for row in jobs.by_name(tx, names, lock=True).values():
        if jobs.is_out_of_date(row, tx.now):
            changes.change(tx, row, "updated")
