"""Runs without a job: `tempus.submit`, and the calls of a `TempusTask`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import AuditEntry, Row, Tx, chunks
from celery_tempus.engine.limits import admission
from celery_tempus.engine.runs import finishing, keys, new_runs, outbox, runs, transitions
from celery_tempus.errors import InvalidInput
from celery_tempus.model.call import Call, call_of, decode_call
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run import UNFINISHED, Trigger
from celery_tempus.model.states import Transition

_TASK_AND_ARGUMENTS = attrgetter("task", "args", "kwargs", "serialized")
_FOUND_BY_POLLING = timedelta(seconds=3)  # no beat needs waking for a run that is further off


class IdTaken(InvalidInput):
    """Another call has the task id."""


@dataclass(frozen=True, slots=True)
class OneShot:
    """A call or a submit, before it has a row."""

    run_id: str
    call: Call
    call_json: str
    when: datetime | timedelta
    parent_id: str | None = None
    attempt: int = 1
    expires_in: timedelta | None = None  # Celery counts it from the call, not from the start
    lock_key: str | None = None
    task_retry_json: str | None = None
    trace_json: str | None = None
    limits_json: str | None = None

    def as_outbox_run(self, now: datetime, expires_at: datetime | None) -> outbox.OutboxRun:
        """Return the call as publishing sees it, before it has a row."""
        return outbox.OutboxRun(
            *(0, self.run_id, None, self.call.task, self.call_json, False, False, "call", self.attempt),
            *(now, None, expires_at, self.lock_key, self.parent_id, self.task_retry_json),
        )


def _due_at(tx: Tx, when: datetime | timedelta) -> datetime:
    return tx.now + when if isinstance(when, timedelta) else when


def _row(tx: Tx, shot: OneShot, trigger: Trigger) -> new_runs.NewRun:
    columns: dict[str, Any] = {}
    if shot.expires_in is not None:
        columns["expires_at"] = tx.now + shot.expires_in
    return new_runs.new_run(
        tx,
        shot.call,
        shot.call_json,
        trigger,
        _due_at(tx, shot.when),
        id=shot.run_id,
        parent_id=shot.parent_id,
        attempt=shot.attempt,
        lock_key=shot.lock_key,
        task_retry_json=shot.task_retry_json,
        trace_json=shot.trace_json,
        limits_json=shot.limits_json,
        **columns,
    )


class Submission(NamedTuple):
    """One run that `tempus.submit` is asked for. Runs that differ only in their own fields share `like`."""

    like: OneShot
    run_id: str
    call_json: str
    when: datetime | timedelta
    key: str | None = None
    max_wait: timedelta | None = None


def submit(tx: Tx, steps: Iterable[Sequence[Submission]], given_ids: Collection[str] = ()) -> None:
    """Store runs, a step at a time. It refuses before it writes, since a caller may commit all the same."""
    c = tx.tables.runs.c
    for ids in chunks(given_ids):
        if taken := tx.scalar(select(c.id).where(c.id.in_(ids)).limit(1)):
            raise InvalidInput(f"The signature's task id, {taken}, already belongs to a run.")
    first, count = None, 0
    for step in steps:
        replacing = keys.Replacing.take(tx, {each.key: each.run_id for each in step if each.key})
        transitions.insert(tx, _submitted_rows(tx, step, replacing))
        replacing.finish()
        first, count = first or step[0].run_id, count + len(step)
    detail = f"with {count - 1:,} more" if count > 1 else None
    tx.after_commit.audit_entries.append(AuditEntry("submitted", None, first, detail))


def _submitted_rows(tx: Tx, step: Sequence[Submission], replacing: keys.Replacing) -> list[new_runs.NewRun]:
    rows, shared = [], {}
    for like, run_id, call_json, when, key, max_wait in step:
        lock_key = keys.lock_of(key) if key and max_wait else like.lock_key
        if key:
            when = replacing.add(key, run_id, _due_at(tx, when), max_wait)
        if (alike := (id(like), when, lock_key)) not in shared:
            is_same = when == like.when and lock_key == like.lock_key
            shared[alike] = _row(
                tx, like if is_same else replace(like, when=when, lock_key=lock_key), "submit"
            )
        rows.append({**shared[alike], "id": run_id, "call_json": call_json, "submit_key": key})
    return rows


def insert_pending(tx: Tx, shot: OneShot, trigger: Trigger) -> None:
    """Store a run with a new id for beat to send. It is one statement, which may be repeated."""
    transitions.insert(tx, [_row(tx, shot, trigger)], skip_duplicates=True)
    tx.after_commit.has_work = _due_at(tx, shot.when) < tx.now + _FOUND_BY_POLLING


def insert_as_sealed(tx: Tx, shot: OneShot, destination: outbox.Destination) -> None:
    """Store a call as already published. If its caller dies first, that is a message that has vanished."""
    row = _sealed_row(tx, shot, destination)
    transitions.insert(tx, [row], Transition.CREATE_QUEUED, skip_duplicates=True)  # it may be repeated


def insert_as_sealed_if_new(
    tx: Tx, shot: OneShot, destination: outbox.Destination, tries: set[datetime]
) -> bool:
    """Do so for a call that brings its id. False if that has a run, other than from one of its `tries`."""
    if taken := tx.first(_made_at(tx.tables), {"run_id": shot.run_id}):
        return taken.created_at in tries
    tries.add(tx.now)
    # If another caller is quicker, the id's key refuses this row, and the store tries again.
    transitions.insert(tx, [_sealed_row(tx, shot, destination)], Transition.CREATE_QUEUED)
    return True


@prebuilt
def _made_at(tables: Tables) -> Any:
    return select(tables.runs.c.created_at).where(tables.runs.c.id == bindparam("run_id"))


def _sealed_row(tx: Tx, shot: OneShot, destination: outbox.Destination) -> new_runs.NewRun:
    published = {"wake_at": None, "sent_at": tx.now}
    return {**_row(tx, shot, "call"), **outbox.columns_of(destination, tx.now), **published}


def replace_call(tx: Tx, shot: OneShot) -> None:
    if (row := runs.find(tx, shot.run_id, lock=True)) and row.attempt == shot.attempt:
        runs.update(tx, [row], call_json=shot.call_json)


def take_back(tx: Tx, run_id: str, refusal: Outcome | None) -> None:
    """Leave a call that its caller could not publish to beat, or end it if no broker would take it."""
    row = runs.find(tx, run_id, lock=True)
    if row and row.state == "queued" and refusal:
        finishing.end_attempt(tx, Transition.GIVE_UP, row, refusal)
    elif row and row.state == "queued":
        transitions.send_again(tx, [row])


def call(
    tx: Tx, shot: OneShot, is_id_given: bool, joins: bool, take: bool = True
) -> tuple[str | None, outbox.Batch | None]:
    """Store a task's call. Returns the run that stands for it, and a batch that the caller is to publish.

    With `joins`, an unfinished run under the same lock stands for it. There is no run if the id is handed on.
    Without `take` there is no batch, and the run is left pending.
    """
    if is_id_given and (taken := runs.find(tx, shot.run_id)):
        return _repeated(taken, shot), None
    row = _row(tx, shot, "call")
    admitted = admission.join_singleton(tx, row) if joins else row
    if isinstance(admitted, str):
        return admitted, None
    transitions.insert(tx, [admitted])
    if not take:
        return shot.run_id, None
    return shot.run_id, outbox.take_one(tx, shot.run_id)


def _repeated(taken: Row, shot: OneShot) -> str | None:
    """Judge a call whose id has a run. Returns the id if it repeats that call, None if it is handed on."""
    is_same = _TASK_AND_ARGUMENTS(call_of(taken)) == _TASK_AND_ARGUMENTS(decode_call(shot.call_json))
    if is_same and taken.state in UNFINISHED and taken.parent_id == shot.parent_id and shot.attempt == 1:
        return shot.run_id
    # A task hands its id on when it leaves a retry to Celery, or replaces itself.
    if shot.attempt > 1 or (shot.parent_id and taken.state in ("running", "sent")):
        return None
    raise IdTaken(f"{shot.call.task} was not called: the task id {shot.run_id} has had its run.")
