"""Builds the rows of new runs, which `transitions.insert` stores."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.model import codec
from celery_tempus.model.call import Call
from celery_tempus.model.job import BEAT_SCHEDULE
from celery_tempus.model.run import State, Trigger
from celery_tempus.model.text import as_name, storable

NewRun = dict[str, Any]

LOCK_PREFIX = "job:"


def new_run(tx: Tx, call: Call, call_json: str, trigger: Trigger, due_at: datetime, **columns: Any) -> NewRun:
    """Build a run's row. Every such row has the same keys, so they can be inserted together."""
    lock_key = columns.get("lock_key")
    return {
        "id": columns.get("id") or tx.new_id(),
        "job": None,
        "instant": None,
        "task": call.task,
        "call_json": call_json,
        "in_code": False,
        "from_beat_schedule": False,
        "always_sealed": False,
        "limits_json": None,
        "has_steps": call.workflow is not None,
        "has_links": bool(call.then),
        "triggered_by": trigger,
        "parent_id": None,
        "trace_json": None,
        "lock_key": None,
        "lock_wanted": lock_key,
        "created_at": tx.now,
        "planned_at": due_at,
        "missed_until": None,
        "due_at": due_at,
        "wake_at": due_at,
        "expires_at": call.expiry(max(due_at, tx.now)),
        "queue": call.queue,
        "attempt": 1,
        "finished_at": None,
        "reason": None,
        **columns,
    }


def lock_of(job: str) -> str:
    return as_name(LOCK_PREFIX + job)


def run_of_job(tx: Tx, job: Row, call: Call, trigger: Trigger, due_at: datetime, **columns: Any) -> NewRun:
    """Build the row of one of a job's runs."""
    # Under stock beat a countdown travels in the message. For any other job, waiting is a row.
    countdown = 0 if job.origin == BEAT_SCHEDULE else max(call.options.get("countdown") or 0, 0)
    return new_run(
        tx,
        call,
        columns.pop("call_json", job.call_json),
        trigger,
        due_at + timedelta(seconds=countdown),
        planned_at=columns.pop("planned_at", due_at),
        job=job.name,
        in_code=job.in_code,
        from_beat_schedule=job.origin == BEAT_SCHEDULE,
        lock_key=None if call.overlap == "allow" else lock_of(job.name),
        **columns,
    )


def run_like(tx: Tx, like: NewRun, job: Row) -> NewRun:
    """Build a job's run from that of another job, which differs only in its name and arguments."""
    lock = like["lock_key"] and lock_of(job.name)
    own = {"id": tx.new_id(), "job": job.name, "call_json": job.call_json}
    return {**like, **own, "lock_key": lock, "lock_wanted": lock}


def without_arguments(task: str) -> str:
    return codec.encode({"task": task})


def not_run(run: NewRun, state: State, reason: str) -> NewRun:
    """Turn a new row into that of a run that is over before it began. It keeps no copy of the arguments."""
    cleared = dict.fromkeys(("lock_wanted", "wake_at", "expires_at"))
    ending = {"ends_as": state, "reason": storable(reason), "finished_at": run["created_at"]}
    return {**run, **cleared, **ending, "call_json": without_arguments(run["task"]), "has_steps": False}
