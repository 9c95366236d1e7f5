"""Makes the run of an errback when a step that it watches has failed. One that never fires leaves no run."""

from __future__ import annotations

from typing import Any

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import runs, transitions
from celery_tempus.engine.workflows import building, canvases
from celery_tempus.model import codec
from celery_tempus.model.call import FAILURE, WORKFLOW_TASK, call_of
from celery_tempus.model.canvas import FOLLOWERS, is_mutable
from celery_tempus.model.run import DEAD


def step_and_run(tx: Tx, step_id: int) -> tuple[Row, Row | None]:
    """Return the first step from this id on that has a run, and that run."""
    steps = tx.tables.steps
    query = select(steps).where(steps.c.id.between(step_id, step_id | 2**32 - 1), steps.c.run_id.is_not(None))
    step: Row = tx.first(query.order_by(steps.c.id).limit(1))
    return step, step and runs.find(tx, step.run_id)


def last_traceback(tx: Tx, run_id: str) -> str | None:
    c = tx.tables.attempts.c
    traceback: str | None = tx.scalar(select(c.traceback).where(c.run_id == run_id).order_by(c.number.desc()))
    return traceback


def fire(tx: Tx, errback: Row, join: Row, canvas: Row, root: Row) -> str | None:
    """Insert the errback's run and return its id, if what broke this join is a failure that it watches."""
    stored = codec.decode(errback.value_json)
    cause, failed = step_and_run(tx, join.cause)
    if join.cause < stored["watches_from"] or failed is None or failed.state not in DEAD:
        return None
    # For a failure in a chord's header, Celery tells the errback of the body about the body.
    is_header = join.cause < stored["own_from"]
    subject = (is_header and step_and_run(tx, stored["own_from"])[1]) or failed
    part = stored["part"]
    if "task" in part and not part.keys() & FOLLOWERS:
        call = building.call_of_step(part, root)
        if is_mutable(part):
            own = call.get("args", [])
            call["args"] = [subject.id, *own]
            call["options"][FAILURE] = {
                "own_arguments": len(own),
                "request": _request(subject, root),
                "header_id": failed.id if is_header else None,
                "exception": cause.exception_json and codec.decode(cause.exception_json),
                "ending": failed.state,
                "error": failed.error,
                "traceback": last_traceback(tx, failed.id),
            }
    else:
        call = {"task": WORKFLOW_TASK, "args": [subject.id], "workflow": part}
    run = building.new_step(tx, canvas, root, call)
    transitions.insert(tx, [run])
    tx.update_each(tx.tables.steps, [{"id": errback.id, "run_id": run["id"], "value_json": None}])
    if run["has_steps"]:
        inner = canvases.new_canvas(run["id"], root.run_id, run["call_json"], is_counted=True)
        tx.insert(tx.tables.canvases, [inner])
    return str(run["id"])


def _request(run: Row, root: Row) -> dict[str, Any]:
    """Describe a step as Celery's request would."""
    call = call_of(run)
    arguments = (
        {"args": call.args, "kwargs": call.kwargs} if len(run.call_json) <= codec.MAX_ARGUMENT_BYTES else {}
    )
    about = {"id": run.id, "task": run.task, "retries": run.attempt - 1, "hostname": run.worker}
    return {**about, **arguments, "root_id": root.run_id, "delivery_info": {"routing_key": run.queue}}
