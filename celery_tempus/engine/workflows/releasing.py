"""Gives the steps that wait at a complete join their turn: they become due, or are skipped."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, select

from celery_tempus.db.pacing import MOST_BYTES
from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import finishing, runs, transitions
from celery_tempus.engine.workflows import canvases, errbacks, joins
from celery_tempus.model.call import call_of
from celery_tempus.model.canvas import with_first_argument
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.states import Transition
from celery_tempus.schedules import get_zone, parse_instant, to_utc

_TOO_LARGE = "The results that it needs take more than 16 MiB, or more than the database accepts at once."


@prebuilt
def _waiting(tables: Tables) -> Any:
    c = tables.steps.c
    return select(tables.steps).where(c.waits_at == bindparam("join")).order_by(c.id).limit(bindparam("most"))


def release(tx: Tx, join: Row, canvas: Row, root: Row, most: int) -> int | None:
    """Give up to `most` of a join's steps their turn. Returns how many, or None if someone holds one."""
    stop_reason = canvas.stop_reason or root.stop_reason
    waiting = tx.all(_waiting(tx.tables), {"join": join.id, "most": most + 1})
    steps, value = waiting[:most], joins.Value("null")
    if not join.cause and any(step.takes_result for step in steps):
        value = joins.value_of(tx, join)
        steps = steps[: max(MOST_BYTES // len(value.text), 1)]
    if (found := runs.lock_all_or_pass(tx, [step.run_id for step in steps if step.run_id])) is None:
        return None
    rows = [row for row in found.values() if row.state == "pending"]
    if len(steps) == len(waiting):
        joins.close(tx, join)
    turn = {"waits_at": None, "cause": join.cause, "is_failure": join.is_failure}
    fed = set() if join.cause or stop_reason or value.is_cut else {row.id for row in rows}
    tx.update_each(
        tx.tables.steps,
        [{"id": step.id, **turn, "is_fed": step.is_fed or step.run_id in fed} for step in steps],
    )
    passing = [step for step in steps if step.kind == "pass" and step.takes_result]
    tx.update_each(
        tx.tables.steps,
        [{"id": step.id, "value_json": value.text, "is_cut": value.is_cut} for step in passing],
    )
    if stop_reason:
        transitions.end(tx, Transition.CANCEL, rows, "cancelled", stop_reason)
    elif join.cause:
        transitions.end(tx, Transition.SKIP, rows, "skipped", _why_skipped(tx, join))
        fired = [errbacks.fire(tx, step, join, canvas, root) for step in steps if step.kind == "errback"]
        _make_due(tx, list(runs.by_id(tx, [run_id for run_id in fired if run_id]).values()), set(), value)
    else:
        _make_due(tx, rows, {step.run_id for step in steps if step.takes_result}, value)
    joins.count_ended(tx, root.run_id, "id", [step.id for step in steps])
    return len(steps)


def _why_skipped(tx: Tx, join: Row) -> str:
    s, r = tx.tables.steps.c, tx.tables.runs.c
    query = select(r.id, r.task, r.state).join(tx.tables.steps, s.run_id == r.id).where(s.id == join.cause)
    cause: Row = tx.first(query)
    return f"It needs the step {cause.task}, whose run {cause.id} ended {cause.state}."


def _make_due(tx: Tx, rows: Sequence[Row], takers: set[str], value: joins.Value) -> None:
    """Put these steps in the outbox. The `takers` get the value as their first argument."""
    due = []
    for row in rows:
        if row.has_steps:
            _start_own_steps(tx, row)
            continue
        try:
            if row.id in takers and value.is_cut:
                raise ValueError(_TOO_LARGE)
            call_json = with_first_argument(row.call_json, value.text) if row.id in takers else row.call_json
            due.append({"seq": row.seq, "call_json": call_json, "awaits_steps": False, **_times(tx, row)})
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            outcome = Outcome("failed", error=str(error), reason="It could not be started.", final=True)
            finishing.end_attempt(tx, Transition.GIVE_UP, row, outcome)
    tx.update_each(tx.tables.runs, due)
    tx.after_commit.has_work |= bool(due)


def _times(tx: Tx, row: Row) -> dict[str, datetime | None]:
    """A step's `countdown` and `expires` count from its turn."""
    call = call_of(row)
    countdown, eta = call.options.get("countdown"), call.options.get("eta")
    due_at = tx.now + timedelta(seconds=max(countdown or 0, 0))
    if eta and not countdown:
        due_at = max(to_utc(parse_instant(eta), get_zone("UTC")), tx.now)
    return {"due_at": due_at, "wake_at": due_at, "expires_at": call.expiry(due_at)}


def _start_own_steps(tx: Tx, row: Row) -> None:
    """Start an errback that is a canvas, or resume a step that had replaced itself."""
    transitions.start_workflow(tx, row)
    canvas: Any = canvases.find(tx, row.id)
    if canvas.built is None:
        joins.start(tx, canvas)
    else:
        canvases.update(tx, canvas, awaits_its_turn=False)
