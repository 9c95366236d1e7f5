"""Ends a workflow, or a step that has replaced itself, when all its steps have ended."""

from __future__ import annotations

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import finishing, runs, transitions
from celery_tempus.engine.workflows import canvases, errbacks, joins
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run import UNFINISHED
from celery_tempus.model.states import Transition
from celery_tempus.model.text import storable

_VERBS = {"failed": "failed", "timeout": "timed out", "sent": "did not report"}


def end(tx: Tx, join: Row, canvas: Row) -> bool:
    """End the run that owns this canvas, whose last join is complete. False if someone holds that run."""
    if (found := runs.lock_all_or_pass(tx, [canvas.run_id])) is None:
        return False
    joins.close(tx, join)
    canvases.update(tx, canvas, is_over=True)
    owner = found.get(canvas.run_id)
    if owner is None or owner.state not in UNFINISHED:
        return True
    if owner.state == "pending":  # none of its steps has started
        transitions.start_workflow(tx, owner)
        owner = runs.find(tx, owner.id)
    finishing.end_attempt(tx, Transition.FINISH, owner, _outcome(tx, join, canvas))
    return True


def _outcome(tx: Tx, join: Row, canvas: Row) -> Outcome:
    if canvas.damage:
        return Outcome("failed", error=canvas.damage, reason=canvas.damage, final=True, is_unseen=True)
    if not join.cause:
        return (
            Outcome("succeeded", *joins.result_of(tx, canvas)) if canvas.result_use else Outcome("succeeded")
        )
    step, run = errbacks.step_and_run(tx, join.cause)
    assert run is not None
    inner = canvases.find(tx, run.id) if run.has_steps else None
    run = (inner and inner.failed_run and runs.find(tx, inner.failed_run)) or run
    if join.is_failure:
        canvases.update(tx, canvas, failed_run=run.id, exception_json=step.exception_json)
    if canvas.has_timed_out:
        reason = "It ran past its timeout, and its steps were stopped."
        return Outcome(
            "timeout", error=f"TimeLimitExceeded: {reason}", reason=reason, final=True, is_unseen=True
        )
    verb = _VERBS.get(run.state, f"was {run.state}")
    reason = f"Its step {run.task} {verb}, in run {run.id}."
    if not join.is_failure:
        return Outcome("cancelled", reason=f"{reason} {run.reason or ''}".strip(), final=True)
    return Outcome(
        "failed",
        error=storable(f"Step {run.task} {verb}: {run.error or run.reason}"),
        traceback=errbacks.last_traceback(tx, run.id),
        exception=step.exception_json,
        reason=reason,
        final=True,
        is_unseen=True,
    )
