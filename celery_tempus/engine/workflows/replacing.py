"""Turns a run whose task has replaced itself into one that waits for those steps."""

from __future__ import annotations

from dataclasses import replace

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.limits import slots
from celery_tempus.engine.runs import runs
from celery_tempus.engine.workflows import canvases
from celery_tempus.model.canvas import MOST_STEPS, TOO_MANY_STEPS
from celery_tempus.model.outcome import Outcome


def replace_run(tx: Tx, row: Row, outcome: Outcome) -> Outcome | None:
    """Make a run wait for the steps that replace it. If it cannot, return the outcome that it has instead."""
    replacement = outcome.replacement
    assert replacement is not None
    if row.cancel_reason:
        return Outcome("cancelled")
    root = canvases.find(tx, row.workflow_id, lock=True) if row.workflow_id else None
    problem = None
    if root and root.size + replacement.steps > MOST_STEPS:
        problem = TOO_MANY_STEPS
    elif not canvases.fits(tx, len(replacement.call_json)):
        problem = "it takes more than the database accepts at once (max_allowed_packet)"
    if problem:
        return replace(
            outcome,
            state="failed",
            error=f"Its replacement is refused: {problem}",
            final=True,
            is_unseen=True,
        )
    # Its body is over, so it holds no worker, no task's lock and no slot of a limit.
    if row.limits_json:
        slots.free(tx, [row])
    released = dict.fromkeys(("claim", "worker_id", "task_lock", "overdue_at", "message_json", "limits_json"))
    runs.update(tx, [row], call_json=replacement.call_json, has_steps=True, awaits_steps=True, **released)
    about = {"is_counted": True, "trace_json": outcome.trace_json or row.trace_json}
    if root:
        canvas = canvases.new_canvas(
            row.id, root.run_id, replacement.call_json, result_use=row.result_use, **about
        )
        tx.insert(tx.tables.canvases, [canvas])
        canvases.count_steps(tx, root, replacement.steps)
    else:
        canvases.open_root(tx, row, replacement.call_json, size=replacement.steps, **about)
    tx.workflows.add(row.workflow_id or row.id)
    return None
