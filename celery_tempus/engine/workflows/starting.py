"""How a workflow starts: its run is admitted, and then a step is claimed."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import finishing, runs, transitions
from celery_tempus.engine.workflows import canvases
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run import UNFINISHED
from celery_tempus.model.states import Transition

MOST_AT_ONCE = 10  # workflows that one transaction of dispatch begins


def begin(tx: Tx, admitted: Sequence[Row]) -> None:
    """Make the steps of these locked workflows, whose turn it is. Those beyond a few stay due."""
    for row in admitted[:MOST_AT_ONCE]:
        # `waited`, since from now on `overlap` must not take it for a run that beat has yet to send.
        runs.update(tx, [row], wake_at=None, awaits_steps=True, waited=True)
        canvases.open_root(tx, row, row.call_json, trace_json=row.trace_json)
        tx.workflows.add(row.id)


def step_may_start(tx: Tx, row: Row) -> bool:
    """Whether a step's workflow still wants it. If not, the step is ended."""
    c, s = tx.tables.runs.c, tx.tables.steps.c
    root = canvases.find(tx, row.workflow_id)
    step = tx.first(select(s.id, s.is_counted).where(s.run_id == row.id))
    if not (root and step and tx.first(select(c.seq).where(c.id == row.workflow_id))):
        reason = f"Its workflow, {row.workflow_id}, is gone."
        finishing.end_attempt(
            tx, Transition.GIVE_UP, row, Outcome("failed", error=reason, reason=reason, final=True)
        )
        return False
    if step.is_counted:  # it went out plain, and the workflow has gone on without it
        return False
    reason = root.stop_reason or canvases.holding(tx, step.id).stop_reason
    if not (reason or root.has_started):
        workflow: Row = runs.find(tx, root.run_id, lock=True)
        if workflow.state == "pending" and workflow.expires_at and workflow.expires_at <= tx.now:
            finishing.expire(tx, workflow.id)
            reason = "Its workflow did not start."
        elif workflow.state not in UNFINISHED:
            reason = "Its workflow has ended."
    if reason and (current := runs.find(tx, row.id)) and current.state in UNFINISHED:
        transitions.end(tx, Transition.CANCEL, [current], "cancelled", reason)
    return not reason


def note_step_started(tx: Tx, row: Row) -> None:
    """Make the workflow `running` with its first step. Its timeout counts from here."""
    root: Row = canvases.find(tx, row.workflow_id)
    if root.has_started:
        return
    workflow: Row = runs.find(tx, root.run_id, lock=True)
    if workflow.state == "pending":
        transitions.start_workflow(tx, workflow)
        root = canvases.find(tx, root.run_id, lock=True)
        timeout_at = root.timeout and tx.now + timedelta(seconds=root.timeout)
        canvases.update(tx, root, has_started=True, timeout_at=timeout_at, wake_at=root.wake_at or timeout_at)
