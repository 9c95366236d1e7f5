"""Admission: whether a due run may start now. Overlap and singletons are decided here and nowhere else.

A run is admitted before it is published, and keeps its turn until it ends. Its claim checks again, since a
message can outlive a turn. So a new kind of limit joins `admit`, `admit_claim` and the shortcut of each.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, select

from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.limits import locks
from celery_tempus.engine.runs import cancelling, finishing, runs, transitions
from celery_tempus.engine.runs.new_runs import NewRun, without_arguments
from celery_tempus.model.call import call_of, decode_call
from celery_tempus.model.overlap import in_the_way, is_delayed, time_is_up, under_way
from celery_tempus.model.run import UNFINISHED
from celery_tempus.model.text import stamp

_ASK_AGAIN_IN = timedelta(seconds=1)


def admit(tx: Tx, due: Sequence[Row]) -> list[Row]:
    """Return those of these locked runs that may be published now. The others wait, or are skipped."""
    delayed = [row for row in due if _is_delayed_and_unjudged(row)]
    lines = locks.lines(tx, {row.lock_key for row in delayed})
    out = {seq for row in delayed for seq in _judge_overlap(tx, row, lines.get(row.lock_key, []))}
    return locks.acquire(tx, [row for row in due if row.seq not in out])


def admit_new(run: NewRun) -> NewRun:
    """The shortcut of `admit`: the row takes its lock as it is inserted, or a unique key refuses it."""
    run["lock_held"] = run["lock_key"]
    return run


def admit_claim(tx: Tx, row: Row, task_lock: str | None) -> bool:
    """Whether a worker may start this locked run. If not, the run is skipped or goes back to wait."""
    c = tx.tables.runs.c
    # A run gives its lock up when it is `sent`, and another may have taken it since.
    if row.lock_key and not row.lock_held and (holder := locks.holder(tx, row.lock_key)):
        if row.state == "sent" and row.triggered_by == "schedule" and row.attempt == 1 and _skips(row):
            finishing.skip(tx, row, "skipped", f"Run {holder} was still unfinished.")
        else:
            transitions.send_again(tx, [row], waited=True)
    elif task_lock and tx.first(select(c.seq).where(c.task_lock == task_lock)):
        # The same SingletonTask is running for another job or for a call, so no line of locks joins the two.
        transitions.send_again(tx, [row], _ASK_AGAIN_IN, waited=True)
    else:
        return True
    return False


def is_admitted(tables: Tables) -> ColumnElement[bool]:
    """The shortcut of `admit_claim`, for a task that is no singleton: the run needs no lock, or has it."""
    return tables.runs.c.lock_key.is_(None) | tables.runs.c.lock_held.is_not(None)


def join_singleton(tx: Tx, run: NewRun) -> str | NewRun:
    """Return the id of the unfinished run that stands for this call of a singleton, or the row to insert."""
    c = tx.tables.runs.c
    same = (c.lock_wanted == run["lock_key"]) | (c.task_lock == run["lock_key"])
    is_in_time = c.expires_at.is_(None) | (c.expires_at > tx.now) | (c.state == "running")
    is_wanted = c.cancel_reason.is_(None) & is_in_time
    if run["parent_id"]:
        is_wanted &= c.id != run["parent_id"]  # a task that calls itself means to run again
    others = tx.all(select(c.id, is_wanted.label("is_wanted")).where(same).order_by(c.seq))
    if not others:
        return admit_new(run)  # of two calls at once, the unique key lets one through
    if joined := next((str(other.id) for other in others if other.is_wanted), None):
        return joined
    # It waits behind a run that is on its way out. Whoever locks that run first makes the new one.
    runs.find(tx, others[0].id, lock=True)
    return tx.scalar(select(c.id).where(same, is_wanted).limit(1)) or run


def replace(tx: Tx, line: Sequence[Row], reason: str) -> list[int]:
    """Cancel the runs in a new instant's way, for overlap="replace". Returns the `seq` of each.

    Runs that someone asked for or that catch up, and that still wait, keep their place.
    """
    c = tx.tables.runs.c
    query = select(tx.tables.runs).where(c.seq.in_([row.seq for row in line]), c.state.in_(UNFINISHED))
    # Finishing locks the run and then its job, which planning holds: waiting for it would deadlock.
    replaced = []
    for row in tx.all(query.order_by(c.seq).with_for_update(skip_locked=True)):
        is_catch_up = row.attempt == 1 and row.created_at - row.planned_at > tx.grace
        if row.state == "running" or (row.triggered_by == "schedule" and not is_catch_up):
            replaced.append(row.seq)
            if row.state == "running" or not finishing.give_up_retrying(tx, row, reason):
                cancelling.cancel_row(tx, row, reason)
    return replaced


def _skips(row: Row) -> bool:
    try:
        return decode_call(row.call_json).overlap == "skip"
    except ValueError:
        return False


def _is_delayed_and_unjudged(row: Row) -> bool:
    is_new = row.lock_key and not row.lock_held and not row.waited and row.attempt == 1
    return bool(
        is_new and row.triggered_by == "schedule" and row.due_at > max(row.planned_at, row.created_at)
    )


def _judge_overlap(tx: Tx, row: Row, line: Sequence[Row]) -> list[int]:
    """Apply `overlap` to a run that jitter or a countdown delayed, which planning could not judge.

    Returns the `seq` of each run that is not to be published now: this one, or those that it replaces.
    """
    # Behind a run that someone asked for or that catches up, it simply waits its turn.
    holders = [run for run in line if run.seq != row.seq and run.lock_held and run.trigger == "schedule"]
    earlier = [run for run in holders if run.created_at - run.planned_at <= tx.grace]
    blocker = in_the_way(under_way(earlier, tx.now), tx.now)
    if blocker is None or (overlap := call_of(row).overlap) == "queue":
        return []
    if is_delayed(blocker) and (later := time_is_up(blocker, row.planned_at)) > tx.now:
        runs.update(tx, [row], due_at=later, wake_at=later)
    elif not jobs.lock_or_pass(tx, [row.job]):
        if overlap == "replace":
            return replace(tx, earlier, f"Replaced by the run of {stamp(row.planned_at)}.")
        runs.update(tx, [row], call_json=without_arguments(row.task))
        finishing.skip(tx, row, "skipped", f"Run {blocker.id} was still {blocker.state}.")
    return [row.seq]
