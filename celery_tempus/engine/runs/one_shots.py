"""Runs without a job: `tempus.submit`, and the calls of a `TempusTask`."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import cancelling, claims, outbox, runs
from celery_tempus.engine.runs.finishing import call_of, conclude
from celery_tempus.errors import InvalidInput
from celery_tempus.model.call import Call, decode_call
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run import UNFINISHED, Trigger

_TASK_AND_ARGUMENTS = attrgetter("task", "args", "kwargs")


class IdTaken(InvalidInput):
    """Another call has the task id."""


@dataclass(frozen=True, slots=True)
class OneShot:
    run_id: str
    call: Call
    call_json: str
    when: datetime | timedelta
    parent_id: str | None = None
    attempt: int = 1
    expires_in: timedelta | None = None  # Celery counts it from the call, not from the start
    lock_key: str | None = None
    task_retry_json: str | None = None

    def as_parcel(self, now: datetime, expires_at: datetime | None) -> outbox.OutboxRun:
        """The call as publishing sees it, before it has a row."""
        return outbox.OutboxRun(
            *(0, self.run_id, None, self.call.task, self.call_json, False, False, "call", self.attempt),
            *(now, None, expires_at, self.lock_key, self.parent_id, self.task_retry_json),
        )


def _row(tx: Tx, shot: OneShot, trigger: Trigger) -> runs.NewRun:
    columns: dict[str, Any] = {}
    due_at = tx.now + shot.when if isinstance(shot.when, timedelta) else shot.when
    if shot.expires_in is not None:
        columns["expires_at"] = tx.now + shot.expires_in
    return runs.new_run(
        tx,
        shot.call,
        shot.call_json,
        trigger,
        due_at,
        id=shot.run_id,
        parent_id=shot.parent_id,
        attempt=shot.attempt,
        lock_key=shot.lock_key,
        task_retry_json=shot.task_retry_json,
        **columns,
    )


def submit(tx: Tx, shot: OneShot, key: str | None, is_id_given: bool) -> None:
    if is_id_given and runs.find(tx, shot.run_id):
        raise InvalidInput(f"The signature's task id, {shot.run_id}, already belongs to a run.")
    if key is not None:
        _take_key(tx, key, shot.run_id)
    runs.insert(tx, [_row(tx, shot, "submit")])


def _take_key(tx: Tx, key: str, run_id: str) -> None:
    keys = tx.tables.submit_keys
    tx.insert(keys, [{"name": key, "run_id": run_id}], skip_duplicates=True)
    earlier_id = tx.scalar(select(keys.c.run_id).where(keys.c.name == key).with_for_update())
    if earlier_id == run_id:
        return
    tx.execute(keys.update().where(keys.c.name == key).values(run_id=run_id))
    earlier = runs.find(tx, earlier_id, lock=True)
    if earlier and earlier.attempt == 1 and earlier.started_at is None:
        cancelling.cancel_row(tx, earlier, f"Replaced by run {run_id}, which has the same key.")


def insert_as_sealed(tx: Tx, shot: OneShot, destination: outbox.Destination) -> None:
    """Store a call as already published. If its caller dies first, that is a message that has vanished."""
    published = {"state": "queued", "wake_at": None, "sent_at": tx.now}
    row = {**_row(tx, shot, "call"), **outbox.columns_of(destination, tx.now), **published}
    tx.insert(tx.tables.runs, [row], skip_duplicates=True)  # so that it can be repeated


def take_back(tx: Tx, run_id: str, refusal: Outcome | None) -> None:
    """Leave a call that its caller could not publish to beat, or end it if no broker would take it."""
    row = runs.find(tx, run_id, lock=True)
    if row and row.state == "queued" and refusal:
        conclude(tx, row, refusal)
    elif row and row.state == "queued":
        claims.send_again(tx, [row])


def call(tx: Tx, shot: OneShot, is_id_given: bool, joins: bool) -> tuple[str | None, outbox.Batch | None]:
    """Returns the run that stands for the call, and a batch that the caller is to publish.

    With `joins`, an unfinished run under the same lock stands for it. There is no run if the id is handed on.
    """
    c = tx.tables.runs.c
    if is_id_given and (taken := runs.find(tx, shot.run_id)):
        return _repeated(taken, shot), None
    row = _row(tx, shot, "call")
    if joins:
        same = (c.lock_wanted == shot.lock_key) | (c.task_lock == shot.lock_key)
        is_wanted = c.cancel_reason.is_(None) & (
            c.expires_at.is_(None) | (c.expires_at > tx.now) | (c.state == "running")
        )
        if shot.parent_id:
            is_wanted &= c.id != shot.parent_id  # a task that calls itself means to run again
        others = tx.all(select(c.id, is_wanted.label("is_wanted")).where(same).order_by(c.seq))
        if joined := next((other.id for other in others if other.is_wanted), None):
            return joined, None
        if not others:
            row["lock_held"] = shot.lock_key  # of two calls at once, the unique key lets one through
        else:
            # It waits behind a run that is on its way out. Whoever locks that run first makes the new one.
            runs.find(tx, others[0].id, lock=True)
            if joined := tx.scalar(select(c.id).where(same, is_wanted).limit(1)):
                return joined, None
    runs.insert(tx, [row])
    batch = outbox.take_one(tx, shot.run_id)
    if batch.runs:
        tx.after_commit.has_work = False
    return shot.run_id, batch


def _repeated(taken: Row, shot: OneShot) -> str | None:
    """The id, if this is its unfinished call once more. None if a task is handing it on."""
    is_same = _TASK_AND_ARGUMENTS(call_of(taken)) == _TASK_AND_ARGUMENTS(decode_call(shot.call_json))
    if is_same and taken.state in UNFINISHED and taken.parent_id == shot.parent_id and shot.attempt == 1:
        return shot.run_id
    # One does so when it leaves a retry to Celery, or replaces itself.
    if shot.attempt > 1 or (shot.parent_id and taken.state in ("running", "sent")):
        return None
    raise IdTaken(f"{shot.call.task} was not called: the task id {shot.run_id} has had its run.")
