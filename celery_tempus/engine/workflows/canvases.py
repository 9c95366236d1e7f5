"""Reads and writes the rows of `canvases`."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from sqlalchemy import bindparam, func, select

from celery_tempus.db.dialects import MySQL
from celery_tempus.db.prebuilt import by_key
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.model import codec
from celery_tempus.model.call import WORKFLOW_TASK, call_of

SPAN = 2**32  # the id of a step or a join is its canvas's `seq` times this, plus its number
_LARGE = 32 * 1024  # a longer call is not read inside a transaction
_SMALLEST_PACKET = 2**20


def first_id(canvas: Row) -> int:
    return int(canvas.seq) * SPAN


def last_id(canvas: Row) -> int:
    return first_id(canvas) + SPAN - 1


def number_of(step_or_join: int) -> int:
    return step_or_join % SPAN


@by_key
def _with(tables: Tables, column: str, lock: bool) -> Any:
    table = tables.canvases
    query = select(*(c for c in table.c if c.name != "outline_json")).where(
        table.c[column] == bindparam("key")
    )
    return query.with_for_update() if lock else query


def find(tx: Tx, run_id: str, *, lock: bool = False) -> Row | None:
    return tx.first(_with(tx.tables, "run_id", lock), {"key": run_id})


def holding(tx: Tx, step_or_join: int) -> Row:
    """Return the canvas that a step or a join belongs to."""
    return tx.first(_with(tx.tables, "seq", False), {"key": step_or_join // SPAN})


@by_key
def _update(tables: Tables) -> Any:
    return tables.canvases.update().where(tables.canvases.c.seq == bindparam("canvas"))


def update(tx: Tx, canvas: Row, **values: Any) -> None:
    tx.execute(_update(tx.tables), {**values, "canvas": canvas.seq})


def new_canvas(run_id: str, workflow_id: str, call_json: str, **columns: Any) -> dict[str, Any]:
    """Build the row of a canvas whose steps are yet to be made."""
    return {
        "run_id": run_id,
        "workflow_id": workflow_id,
        "todo_in": workflow_id,
        "built": 0,
        "is_large": len(call_json) > _LARGE,
        **columns,
    }


def open_root(tx: Tx, run: Row, call_json: str, **columns: Any) -> None:
    """Give a run the canvas that makes it a workflow. A resumed one has the row already."""
    call = call_of(run)
    given = {field: getattr(call, field) for field in _inherited(call.task) if getattr(call, field)}
    defaults = {field: value for field, value in call.to_data().items() if field in given}
    timeout = call.timeout.total_seconds() if call.timeout else None
    values = new_canvas(run.id, run.id, call_json, result_use="final", open_since=tx.now, **columns)
    values.update(
        job=run.job, planned_at=run.planned_at, defaults_json=codec.encode(defaults), timeout=timeout
    )
    if run.started_at:
        values.update(has_started=True, timeout_at=timeout and run.started_at + timedelta(seconds=timeout))
    if resumed := find(tx, run.id, lock=True):
        update(tx, resumed, **values)
    else:
        tx.insert(tx.tables.canvases, [values])


def _inherited(task: str) -> tuple[str, ...]:
    """Name the fields that steps take from their workflow. A task that replaces itself keeps its queue."""
    return ("retry", "logs", "limits", *(("queue", "priority") if task == WORKFLOW_TASK else ()))


def fits(tx: Tx, size: int) -> bool:
    """Whether one statement can carry this much text. MySQL drops a connection that sends too much."""
    if size < _SMALLEST_PACKET or not isinstance(tx.dialect, MySQL):
        return True
    packet = tx.connection.exec_driver_sql("SELECT @@max_allowed_packet").scalar_one()
    return bool(2 * size + _SMALLEST_PACKET < packet)  # quoting can double it


def count_steps(tx: Tx, root: Row, number: int) -> None:
    table = tx.tables.canvases
    tx.execute(
        table.update().where(table.c.seq == root.seq).values(size=func.coalesce(table.c.size, 0) + number)
    )
