"""Notes in a workflow's rows that a step has ended, or that it is to stop. `progress` acts on that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import by_key
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.engine.workflows import canvases, joins
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run import NOT_RUN, State


@by_key
def _workflows_of(tables: Tables, dialect: Dialect) -> Any:
    c = tables.runs.c
    return select(c.id, c.workflow_id).where(dialect.among(c.id, "keys"))


def after_ending(tx: Tx, rows: Sequence[Row], state: State, outcome: Outcome | None) -> None:
    """Count the steps among these ended runs, and stop the steps of those that have their own."""
    for row in rows if state in NOT_RUN else ():
        if row.has_steps:
            stop(
                tx,
                row.id,
                "Its workflow was cancelled." if state == "cancelled" else "Its workflow did not start.",
            )
    steps: dict[str, list[str]] = defaultdict(list)
    for chunk in chunks(row.id for row in rows if row.triggered_by == "step"):
        for row in tx.all(_workflows_of(tx.tables, tx.dialect), {"keys": tx.dialect.listed(chunk)}):
            steps[row.workflow_id].append(row.id)
    for workflow_id in sorted(filter(None, steps)):
        if canvases.find(tx, workflow_id, lock=True):
            if outcome and outcome.exception:
                table = tx.tables.steps
                these = table.update().where(table.c.run_id.in_(steps[workflow_id]))
                tx.execute(these.values(exception_json=outcome.exception))
            joins.count_ended(tx, workflow_id, "run_id", steps[workflow_id])
            tx.workflows.add(workflow_id)


def stop(tx: Tx, run_id: str, reason: str) -> None:
    """Have the waiting steps of this run cancelled, and the running ones asked to stop."""
    if (canvas := canvases.find(tx, run_id)) and (root := canvases.find(tx, canvas.workflow_id, lock=True)):
        canvas = canvases.find(tx, run_id)
        if root.open_since and canvas and not (canvas.stop_reason or canvas.is_over):
            canvases.update(tx, canvas, stop_reason=reason, swept=0, todo_in=root.run_id)
            tx.workflows.add(root.run_id)
