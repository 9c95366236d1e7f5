"""Overlap for runs that `jitter` or a countdown delays. It is judged at their start, not at their instant."""

from __future__ import annotations

from collections.abc import Sequence

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.limits import locks
from celery_tempus.engine.runs import finishing, replacing, runs
from celery_tempus.model.overlap import in_the_way, is_delayed, time_is_up, under_way
from celery_tempus.model.text import stamp


def judge_overlap(tx: Tx, due: Sequence[Row]) -> list[Row]:
    """Of these due runs, which the transaction has locked, those that may ask for their lock now."""
    asking = [row for row in due if _is_unjudged(row)]
    lines = locks.lines(tx, {row.lock_key for row in asking})
    held_back = {row.seq for row in asking if not _may_go_on(tx, row, lines.get(row.lock_key, []))}
    return [row for row in due if row.seq not in held_back]


def _is_unjudged(row: Row) -> bool:
    is_new = row.lock_key and not row.lock_held and not row.waited and row.attempt == 1
    return bool(
        is_new and row.triggered_by == "schedule" and row.due_at > max(row.planned_at, row.created_at)
    )


def _may_go_on(tx: Tx, row: Row, line: Sequence[Row]) -> bool:
    # Behind a run that someone asked for or that catches up, it simply waits its turn.
    earlier = [run for run in line if run.seq != row.seq and run.lock_held and _was_on_time(tx, run)]
    blocker = in_the_way(under_way(earlier, tx.now), tx.now)
    if blocker is None or (overlap := finishing.call_of(row).overlap) == "queue":
        return True
    if is_delayed(blocker) and (later := time_is_up(blocker, row.planned_at)) > tx.now:
        runs.update(tx, [row], due_at=later, wake_at=later)
        return False
    if jobs.lock_or_pass(tx, [row.job]):
        return False
    if overlap == "replace":
        replacing.make_way(tx, earlier, f"Replaced by the run of {stamp(row.planned_at)}.")
        return True
    runs.update(tx, [row], call_json=runs.without_arguments(row.task))
    finishing.end_unstarted(tx, row, "skipped", f"Run {blocker.id} was still {blocker.state}.")
    return False


def _was_on_time(tx: Tx, run: Row) -> bool:
    return bool(run.trigger == "schedule" and run.created_at - run.planned_at <= tx.grace)
