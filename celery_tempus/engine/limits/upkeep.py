"""Deletes what limits no longer need, and mends what a release without limits has left behind."""

from __future__ import annotations

from datetime import timedelta

from sqlalchemy import exists, select

from celery_tempus.db.transaction import Tx
from celery_tempus.engine.limits import allowances, declaring, slots, timers
from celery_tempus.model.limit_keys import decode_limits
from celery_tempus.model.run import WAITING

BATCH = 5000
_TASKS_REMEMBERED = timedelta(days=7)
_UNUSED_REMEMBERED = timedelta(hours=1)


def sweep(tx: Tx) -> bool:
    """Free the slots of runs that do not use them, and delete old starts. Returns whether more is left."""
    held, runs, clocks, starts = (
        tx.tables.limit_slots,
        tx.tables.runs,
        tx.tables.limit_timers,
        tx.tables.limit_starts,
    )
    query = select(held.c.seq, held.c.phase, runs.c.state.label("run_state")).where(held.c.phase != "freed")
    unused = [
        slot
        for slot in tx.all(query.outerjoin(runs, runs.c.seq == held.c.run_seq))
        if slot.run_state not in (("running",) if slot.phase == "running" else WAITING)
    ]
    slots.mark(tx, unused, "freed")
    if early := tx.column(
        select(clocks.c.limit_key).where(clocks.c.set_at > tx.now + slots.AHEAD).limit(BATCH)
    ):
        tx.execute(clocks.update().where(clocks.c.limit_key.in_(early)).values(at=tx.now, set_at=tx.now))
    old = tx.column(select(starts.c.seq).where(starts.c.until < tx.now).limit(BATCH))
    slots.delete(tx, starts, "seq", old)
    return len(old) == BATCH


def prune(tx: Tx) -> None:
    """Forget the tasks that no process has any more, lines without runs, and limits that nothing names."""
    tasks = tx.tables.limited_tasks.c
    declaring.forget_tasks(
        tx, tx.column(select(tasks.task).where(tasks.seen_at < tx.now - _TASKS_REMEMBERED))
    )
    _prune_lines(tx)
    c, lines = tx.tables.limits.c, tx.tables.limit_lines.c
    query = select(c.name).where(
        ~c.is_declared, c.set_json.is_(None), c.changed_at < tx.now - _UNUSED_REMEMBERED
    )
    if unused := set(tx.column(query.limit(BATCH).with_for_update(skip_locked=True))):
        for table in (tx.tables.limit_slots, tx.tables.limit_timers):
            unused -= set(tx.column(select(table.c.limit_name).distinct()))
        unused -= {each.name for text in tx.column(select(lines.limits_json)) for each in decode_limits(text)}
        slots.delete(tx, tx.tables.limits, "name", unused)


def _prune_lines(tx: Tx) -> None:
    table = tx.tables.limit_lines
    empty = select(table).where(~exists().where(tx.tables.limit_waits.c.line == table.c.id))
    if not (rows := tx.all(empty.limit(BATCH))):
        return
    limits = {limit for row in rows for limit in decode_limits(row.limits_json)}
    allowances.lock(tx, limits)
    still_empty = tx.all(empty.where(table.c.id.in_([row.id for row in rows])))
    slots.delete(tx, table, "id", (row.id for row in still_empty))
    # One of them may have stood for other lines of its kind.
    timers.set_for(tx, {limit: tx.now for limit in limits if limit.is_whole})
