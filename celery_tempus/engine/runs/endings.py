"""The one place where a run ends: its lock is freed, the next in line is woken, and its job keeps count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Integer, Table, bindparam

from celery_tempus.db.prebuilt import NOW, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.cluster import notifications
from celery_tempus.engine.limits import locks
from celery_tempus.engine.runs import runs
from celery_tempus.model.run import CALLS, DEAD, NOT_RUN, State
from celery_tempus.model.text import storable

RELEASED: dict[str, Any] = dict.fromkeys(("lock_wanted", "lock_held", "task_lock", "wake_at", "sender"))


def end(
    tx: Tx, rows: Sequence[Row], state: State, reason: str | None, at: datetime | None = None, **values: Any
) -> None:
    """End runs that the transaction has locked."""
    if not rows:
        return
    at = at or tx.now
    if state != "sent":
        values["expires_at"] = None  # a `sent` run may still be claimed, and its deadline judged
    runs.update(
        tx,
        rows,
        **RELEASED,
        **values,
        state=state,
        reason=reason and storable(reason),
        finished_at=at,
        dead_at=at if state in DEAD else None,
    )
    locks.wake_next(tx, {row.lock_wanted for row in rows if row.lock_wanted})
    if state == "sent":
        return
    tx.after_commit.runs.extend((row.id, state) for row in rows)
    if state in NOT_RUN:
        notifications.tell_celery(tx, [row.id for row in rows if row.triggered_by in CALLS])
    started_at = rows[0].started_at if len(rows) == 1 else None
    for job, number in sorted(Counter(row.job for row in rows if row.job).items()):
        count(tx, job, state, number, max((at - started_at).total_seconds(), 0) if started_at else 0)


def counted(jobs: Table, state: State) -> dict[str, Any]:
    """What `number` runs that took `seconds` and ended so do to their job's counters."""
    c, number = jobs.c, bindparam("number", type_=Integer)
    values: dict[str, Any] = {
        f"{state}_count": c[f"{state}_count"] + number,
        "busy_seconds": c.busy_seconds + bindparam("seconds"),
    }
    if state == "succeeded":
        values.update(failures_in_row=0, last_success_at=NOW)
    elif state in DEAD:
        values.update(failures_in_row=c.failures_in_row + number)
    return values


@prebuilt
def _count(tables: Tables, state: State) -> Any:
    jobs = tables.jobs
    return jobs.update().where(jobs.c.name == bindparam("job_name")).values(counted(jobs, state))


def count(tx: Tx, job: str, state: State, number: int = 1, seconds: float = 0) -> None:
    tx.execute(
        _count(tx.tables, state), {"job_name": job, "number": number, "seconds": seconds, "now": tx.now}
    )
