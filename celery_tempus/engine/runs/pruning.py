"""Deletes old history, a small batch at a time."""

from __future__ import annotations

from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import case, func, select

from celery_tempus.db.dialects import MySQL
from celery_tempus.db.planner_hints import force_index, unindexed
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.cluster import queues
from celery_tempus.engine.workflows import upkeep
from celery_tempus.model.run import UNFINISHED

BATCH = 1000
KEPT_PER_JOB = 20
_PER_WORKFLOW = 10  # what pruning one costs apart from its steps, in rows
_WORKERS_REMEMBERED = timedelta(days=1)


class Pruned(NamedTuple):
    deleted: int
    reached: int | None  # None if no run was old enough to look at
    is_caught_up: bool  # only runs that are too young follow


def prune_runs(tx: Tx, keep: timedelta, after: int) -> Pruned:
    """Delete old runs among those that follow `seq` `after`. Walking the primary key spares an index."""
    runs, jobs = tx.tables.runs, tx.tables.jobs
    c, cutoff = runs.c, tx.now - keep
    window = select(c.seq, c.created_at).where(c.seq > after).order_by(c.seq).limit(BATCH).subquery()
    last_old = func.max(case((window.c.created_at < cutoff, window.c.seq)))
    [(last, end, size)] = tx.all(select(last_old, func.max(window.c.seq), func.count()))
    if last is None:
        return Pruned(0, None, True)
    is_caught_up = last < end or size < BATCH
    later = runs.alias("later")
    followers = select(later.c.seq).where(later.c.job == c.job, later.c.seq > c.seq)
    if isinstance(tx.dialect, MySQL):
        # Given an order, it would sort the job's whole history for each run.
        followers = force_index(followers, later, "job_seq")
    else:
        # Ordered by both columns of its index, so that no planner walks the primary key for it.
        followers = followers.order_by(later.c.job, later.c.seq)
    is_surplus = followers.offset(KEPT_PER_JOB - 1).limit(1).scalar_subquery().is_not(None)
    has_no_job = select(jobs.c.name).where(jobs.c.name == c.job).scalar_subquery().is_(None)
    is_over = (
        c.state.not_in(UNFINISHED),
        c.finished_at < cutoff,
        c.dead_at.is_(None),
        unindexed(c.workflow_id).is_(None),
    )
    query = select(c.seq, c.id, c.has_steps).where(
        c.seq > after, c.seq <= last, *is_over, has_no_job | is_surplus
    )
    doomed, steps = [], 0
    for row in sorted(tx.all(query.with_for_update(skip_locked=True))):
        if row.has_steps and upkeep.is_needed(tx, row.id):
            continue
        # A workflow goes as a whole: first its steps, over several batches if need be.
        steps += upkeep.prune_steps(tx, row.id, BATCH - steps) + _PER_WORKFLOW if row.has_steps else 0
        if steps >= BATCH:
            last, is_caught_up = row.seq - 1, False
            break
        doomed.append(row)
    if doomed:
        ids = [row.id for row in doomed]
        for table in (tx.tables.attempts, tx.tables.outputs, tx.tables.submit_keys):
            tx.execute(table.delete().where(table.c.run_id.in_(ids)))
        tx.execute(runs.delete().where(c.seq.in_([row.seq for row in doomed])))
        # So that no worker makes one of these rows again from a copy of its message.
        mark = tx.tables.state.c.pruned_before
        tx.execute(
            tx.tables.state.update().where(mark.is_(None) | (mark < cutoff)).values(pruned_before=cutoff)
        )
    return Pruned(len(doomed) + steps, last, is_caught_up)


def prune_replaced(tx: Tx) -> int:
    """Delete the runs whose `prune_at` has come, unless the result backend has yet to be told of them."""
    runs, untold = tx.tables.runs, tx.tables.notifications.c
    is_told = ~select(untold.seq).where(untold.subject == runs.c.id).exists()
    query = select(runs.c.seq).where(runs.c.prune_at <= tx.now, is_told).order_by(runs.c.prune_at)
    doomed = tx.column(force_index(query, runs, "prune_at").limit(BATCH).with_for_update(skip_locked=True))
    if doomed:
        tx.execute(runs.delete().where(runs.c.seq.in_(doomed)))
    return len(doomed)


def has_replaced(tx: Tx) -> bool:
    c = tx.tables.runs.c
    return tx.first(select(c.prune_at).where(c.prune_at <= tx.now).order_by(c.prune_at).limit(1)) is not None


def prune_actions(tx: Tx, keep: timedelta) -> int:
    table = tx.tables.actions
    old = tx.column(select(table.c.seq).where(table.c.at < tx.now - keep).limit(BATCH))
    if old:
        tx.execute(table.delete().where(table.c.seq.in_(old)))
    return len(old)


def prune_workers_and_queues(tx: Tx) -> None:
    workers, known = tx.tables.workers, tx.tables.queues
    tx.execute(workers.delete().where(workers.c.alive_until < tx.now - _WORKERS_REMEMBERED))
    long_ago = tx.now - queues.TEMPUS_REMEMBERED
    last_seen = (
        func.coalesce(column, long_ago) <= long_ago
        for column in (known.c.tempus_seen_at, known.c.foreign_seen_at)
    )
    tx.execute(known.delete().where(*last_seen, known.c.unserved_since.is_(None)))
