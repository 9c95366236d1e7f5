"""Stores the messages that a task's own `apply_async` has made for a run, each as a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.engine.runs import new_runs, outbox, runs, transitions
from celery_tempus.model.call import bare_call, call_of
from celery_tempus.model.message import TaskMessage


class Made(NamedTuple):
    """One message that the task's `apply_async` made."""

    task_id: str
    message: TaskMessage
    message_json: str
    queue: str | None


def store(tx: Tx, batch: outbox.Batch, made: Sequence[Made]) -> bool:
    """Store the first message with its run, and each other as a new run. False if the lease is lost."""
    own, *others = made
    row = runs.find(tx, own.task_id, lock=True)
    if row is None or row.sender != batch.sender:
        return False
    if row.message_json != own.message_json:  # or this write is being repeated
        # After a fan-out, each run's later attempts repeat its own message and no other.
        call = {"call_json": _call_json(row, own), "in_code": False} if others else {}
        runs.update(tx, [row], message_json=own.message_json, **call)
        transitions.insert(tx, [_sibling(tx, row, other) for other in others])
    return True


def store_singles(tx: Tx, batch: outbox.Batch, messages: Mapping[int, str]) -> None:
    """Store one message with each of these runs, by its `seq`, where the lease still holds."""
    c = tx.tables.runs.c
    for chunk in chunks(sorted(messages)):
        query = select(c.seq).where(c.seq.in_(chunk), c.sender == batch.sender).order_by(c.seq)
        leased = tx.column(query.with_for_update())
        tx.update_each(tx.tables.runs, [{"seq": seq, "message_json": messages[seq]} for seq in leased])


def _call_json(row: Row, made: Made) -> str:
    policies = call_of(row).to_data() if made.message.task == row.task else {}
    if made.task_id != row.id:
        policies.pop("then", None)  # a job's links follow it once
    return made.message.as_call_json(policies, made.queue)


def _sibling(tx: Tx, row: Row, made: Made) -> new_runs.NewRun:
    is_same_task = made.message.task == row.task
    return new_runs.new_run(
        tx,
        bare_call(made.message.task, made.queue),
        _call_json(row, made),
        "call" if row.workflow_id else row.triggered_by,  # only the first is the step
        tx.now,
        id=made.task_id,
        job=row.job if is_same_task else None,
        lock_key=row.lock_key if is_same_task else None,
        parent_id=row.id,
        planned_at=row.planned_at,
        expires_at=row.expires_at,
        attempt=row.attempt,
        waited=True,  # `catch_up` has judged their instant
        message_json=made.message_json,
    )
