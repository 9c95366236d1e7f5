"""Replaying and discarding dead letters. Each is handled once, whoever asks and however often."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import func, select

from celery_tempus.db import audit
from celery_tempus.db.transaction import AuditEntry, Row, Tx, chunks
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.runs import new_runs, runs, transitions
from celery_tempus.engine.workflows import resuming
from celery_tempus.errors import InvalidInput
from celery_tempus.model.call import APPLIED, Call, call_of, decode_call, encode_call
from celery_tempus.model.fields import listed
from celery_tempus.model.run import DEAD
from celery_tempus.model.text import is_name, stamp

# The dead letters that were handled, each with the id of its new run; and why each other one was not.
Verdicts = tuple[dict[str, str], dict[str, str]]

# These belonged to the first run alone: its chord has already counted it, and its deadline has passed.
_SPENT_OPTIONS = ("task_id", "chord", "group_id", "group_index", "expires", "countdown", "retries")
_CHORD_HAS_FAILED = (
    "Its chord has already failed in Celery, so the join will not run. "
    "A chord that is started with tempus.submit can be resumed."
)


def sizes(tx: Tx, chosen: Sequence[str]) -> dict[str, int]:
    """Return the length of each one's stored arguments."""
    c = tx.tables.runs.c
    query = select(c.id, func.length(c.call_json))
    return {
        run_id: size
        for chunk in chunks(filter(is_name, chosen))
        for run_id, size in tx.all(query.where(c.id.in_(chunk)))
    }


def replay(tx: Tx, chosen: Sequence[str], corrections: Mapping[str, Any]) -> Verdicts:
    letters, refused = _lock(tx, chosen)
    owners = jobs.by_name(tx, {row.job for row in letters if row.job})
    new = {}
    for row in letters:
        try:
            # A workflow's corrections are for its failed step.
            run = _replay_of(tx, row, owners.get(row.job), {} if row.has_steps else corrections)
            if row.has_steps:
                resuming.resume(tx, row, run["id"], corrections)
            new[row.id] = run
        except InvalidInput:
            raise
        except ValueError as error:
            refused[row.id] = f"Run {row.id} cannot be replayed: {error}"
        else:
            tx.after_commit.audit_entries.append(
                AuditEntry("replayed", row.job, row.id, "with corrected arguments" if corrections else None)
            )
    notes = [
        (row, f"Replayed as run {new[row.id]['id']}{_by_whom()}. {caveat(row)}".strip())
        for row in letters
        if row.id in new
    ]
    _close(tx, notes, "replayed")
    transitions.insert(tx, list(new.values()))
    return {dead_letter: run["id"] for dead_letter, run in new.items()}, refused


def caveat(row: Row) -> str:
    """Say what a replay of this dead letter will not do, if there is such a thing."""
    if '"chord"' not in row.call_json or row.has_steps:
        return ""
    options = call_of(row).options
    following = [step.get("options", {}) for step in listed(options.get("chain")) if isinstance(step, dict)]
    return _CHORD_HAS_FAILED if any(each.get("chord") for each in (options, *following)) else ""


def caveats(tx: Tx, chosen: Sequence[str]) -> dict[str, str]:
    return {run_id: text for run_id, row in runs.by_id(tx, chosen).items() if (text := caveat(row))}


def _replay_of(tx: Tx, row: Row, job: Row | None, corrections: Mapping[str, Any]) -> new_runs.NewRun:
    """Build a run with the dead letter's arguments and its job's present policies, which may be mended."""
    dead = decode_call(row.call_json)
    if row.in_code and (corrections or job is None or not job.in_code):
        raise ValueError("its arguments live in a beat's code")
    if dead.serialized and corrections:
        raise ValueError("its arguments are not JSON, so they cannot be corrected")
    data = dead.to_data()
    options = {name: value for name, value in dead.options.items() if name not in _SPENT_OPTIONS}
    # The row holds one message that its task's own `apply_async` made, which would make them all again.
    is_applied = APPLIED in options or row.triggered_by == "call"
    options.update({APPLIED: True} if is_applied else {})
    if job and job.task == row.task:
        data = {**decode_call(job.call_json).to_data(), "args": dead.args, "kwargs": dead.kwargs}
        data.update({"serialized": dead.serialized.to_data()} if dead.serialized else {})
        data.update({"workflow": dead.workflow} if dead.workflow else {})
        if is_applied:
            data.update(options=options, queue=dead.queue, then=data.get("then", ()) if dead.then else ())
    else:
        job = None
        data["options"] = options
    try:
        call_json = encode_call({**data, **corrections})
    except ValueError as error:
        raise InvalidInput(f"Nothing was replayed: {error}") from None
    call: Call = decode_call(call_json)
    if job:
        run = new_runs.run_of_job(
            tx, job, call, "replay", tx.now, call_json=call_json, parent_id=row.id, planned_at=row.planned_at
        )
        return {**run, "in_code": False} if is_applied else run
    # A SingletonTask's lock follows from the arguments. That of a job or of a key does not.
    lock_key = None if corrections and (row.lock_key or "").startswith("task:") else row.lock_key
    return new_runs.new_run(
        tx,
        call,
        call_json,
        "replay",
        tx.now,
        job=row.job,
        parent_id=row.id,
        planned_at=row.planned_at,
        lock_key=lock_key,
    )


def discard(tx: Tx, chosen: Sequence[str], note: str | None = None, how: str = "discarded") -> Verdicts:
    letters, refused = _lock(tx, chosen)
    _close(tx, [(row, note or f"Discarded at {stamp(tx.now)}{_by_whom()}.") for row in letters], how)
    tx.after_commit.audit_entries += [AuditEntry("discarded", row.job, row.id, note) for row in letters]
    return {row.id: row.id for row in letters}, refused


def _by_whom() -> str:
    """Name the person in the run's own row, since a bulk action's entry in the audit trail names no run."""
    return f" by {actor}" if (actor := audit.actor()) else ""


def _lock(tx: Tx, chosen: Sequence[str]) -> tuple[list[Row], dict[str, str]]:
    table = tx.tables.runs
    query = select(table).where(table.c.id.in_(list(filter(is_name, chosen)))).order_by(table.c.seq)
    found = {row.id: row for row in tx.all(query.with_for_update())}
    refused = {run_id: why for run_id in chosen if (why := _why_not(run_id, found.get(run_id)))}
    return [row for row in found.values() if row.id not in refused], refused


def _why_not(run_id: str, row: Row | None) -> str | None:
    if row is None:
        return f"There is no run {run_id[:220]!r}."
    if row.workflow_id:
        return f"Run {run_id} is a step. Only its workflow can be a dead letter: {row.workflow_id}."
    if row.state not in DEAD:
        return f"Run {run_id} is no dead letter: it is {row.state}."
    return None if row.dead_at else f"Run {run_id} has already been handled. {row.reason}"


def _close(tx: Tx, notes: Sequence[tuple[Row, str]], how: str) -> None:
    handled = {"dead_at": None, "handled_as": how}
    closed = [
        {"seq": row.seq, **handled, "reason": f"{row.reason} {note}" if row.reason else note}
        for row, note in notes
    ]
    tx.update_each(tx.tables.runs, closed)
