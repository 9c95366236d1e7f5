"""Moves a workflow on: builds its canvases, stops its steps, and fires its complete joins.

Whoever ends a step does this in the same transaction. What is too much for one is left to beat.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, select

from celery_tempus.db.prebuilt import by_key
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import cancelling, runs, transitions
from celery_tempus.engine.workflows import building, canvases, ending, joins, releasing
from celery_tempus.model.graph import END
from celery_tempus.model.run import UNFINISHED, WAITING
from celery_tempus.model.states import Transition

BATCH = 250  # steps
_WORK = 500  # for one transaction, counted in steps
_PER_ROUND = 10  # what a round costs apart from its steps
_CANVASES_LOOKED_AT = 50


def advance_touched(tx: Tx) -> None:
    """Advance each workflow that this transaction has changed. It is the last thing before a commit."""
    while tx.workflows:
        advance(tx, min(tx.workflows))


def advance(tx: Tx, workflow_id: str, plans: Mapping[str, building.Plan] | None = None) -> None:
    """Do what is due in a workflow. `plans` are those of large canvases, made outside the transaction."""
    if root := canvases.find(tx, workflow_id, lock=True):
        _advance(tx, root, plans or {})
    tx.workflows.discard(workflow_id)


def _advance(tx: Tx, root: Row, plans: Mapping[str, building.Plan]) -> None:
    workflow_id = root.run_id
    if root.timeout_at and root.timeout_at <= tx.now and not (root.stop_reason or root.is_over):
        stopping = {"stop_reason": "Its workflow ran past its timeout.", "swept": 0, "todo_in": workflow_id}
        canvases.update(tx, root, has_timed_out=True, **stopping)
        root = canvases.find(tx, workflow_id)
    work, held_up = _WORK, set[str]()
    while work > 0 and (done := _round(tx, root, plans, min(work, BATCH), held_up)) is not None:
        work -= done + _PER_ROUND
        root = canvases.find(tx, workflow_id)
    is_left = work <= 0 or bool(held_up)
    if is_left and not (root.wake_at and root.wake_at <= tx.now):  # or the leading beat has been told
        tx.after_commit.notices.append("workflow")
    wake_at = tx.now if is_left else None if root.stop_reason or root.is_over else root.timeout_at
    open_since = None if root.is_over and not is_left else root.open_since
    if (wake_at, open_since) != (root.wake_at, root.open_since):
        canvases.update(tx, root, wake_at=wake_at, open_since=open_since)


@by_key
def _todo(tables: Tables) -> Any:
    table = tables.canvases
    query = select(*(c for c in table.c if c.name != "outline_json"))
    return query.where(table.c.todo_in == bindparam("workflow")).limit(_CANVASES_LOOKED_AT)


def canvases_to_do(tx: Tx, workflow_id: str) -> Sequence[Row]:
    """Return some of the workflow's canvases that are yet to be built or stopped."""
    return tx.all(_todo(tx.tables), {"workflow": workflow_id})


def _round(tx: Tx, root: Row, plans: Mapping[str, building.Plan], most: int, held_up: set[str]) -> int | None:
    """Do one thing, and return how many steps it touched. None if nothing more can be done now."""
    to_do = canvases_to_do(tx, root.run_id)
    for canvas in to_do:
        if canvas.run_id in held_up:
            continue
        if canvas.built is None:
            return _sweep(tx, canvas, most, held_up)
        if canvas.run_id in plans or not canvas.is_large:
            plan = plans.get(canvas.run_id) or building.plan_of(
                building.stored_call(tx, canvas.run_id), canvas
            )
            return building.build(tx, canvas, root, plan, most)
        held_up.add(canvas.run_id)
    # A resume takes over all that it can before anything else happens, so that a second one finds it all.
    if any(canvas.resumes and canvas.built is not None for canvas in to_do):
        return None
    if (join := joins.next_due(tx, root.run_id)) is None:
        return None
    canvas = canvases.holding(tx, join.id)
    if canvases.number_of(join.id) == END:
        done = 1 if ending.end(tx, join, canvas) else None
    else:
        done = releasing.release(tx, join, canvas, root, most)
    if done is None:
        held_up.add(canvas.run_id)
    return done


def _sweep(tx: Tx, canvas: Row, most: int, held_up: set[str]) -> int:
    """Stop a batch of a canvas's steps. One that another transaction holds is left for a later look."""
    s, table = tx.tables.steps.c, tx.tables.runs
    first = canvases.first_id(canvas) + canvas.swept
    steps = tx.all(select(s.id, s.run_id).where(s.id.between(first, first + most - 1)).order_by(s.id))
    is_going = table.c.state.in_(UNFINISHED) & table.c.cancel_reason.is_(None)
    these = table.c.id.in_([step.run_id for step in steps if step.run_id])
    going = {
        row.id for row in tx.all(select(table.c.id, is_going.label("is_going")).where(these)) if row.is_going
    }
    rows = list(runs.by_id(tx, going, lock=True, skip_locked=True).values())
    busy = [step.id for step in steps if step.run_id in going - {row.id for row in rows}]
    transitions.end(
        tx, Transition.CANCEL, [row for row in rows if row.state in WAITING], "cancelled", canvas.stop_reason
    )
    for row in rows:
        if row.state == "running":
            cancelling.cancel_row(tx, row, canvas.stop_reason)
    if busy:
        held_up.add(canvas.run_id)
        canvases.update(tx, canvas, swept=canvases.number_of(busy[0]))
    elif len(steps) < most:
        canvases.update(tx, canvas, swept=None, todo_in=None)
    else:
        canvases.update(tx, canvas, swept=canvas.swept + most)
    return len(steps)
