"""Counts each ended step at its join, once, and gathers the results there."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import bindparam, func, select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import by_key
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.engine.workflows import canvases
from celery_tempus.model import codec
from celery_tempus.model.graph import RESULT, START
from celery_tempus.model.run import UNFINISHED


class Value(NamedTuple):
    """The JSON of what a join hands on. If it `is_cut`, that only describes it."""

    text: str
    is_cut: bool = False


def start(tx: Tx, canvas: Row) -> None:
    """Let a canvas's first steps start."""
    table = tx.tables.joins
    first = table.c.id == canvases.first_id(canvas) + START
    tx.execute(table.update().where(first).values(due_in=canvas.workflow_id))


@by_key
def _due(tables: Tables) -> Any:
    return select(tables.joins).where(tables.joins.c.due_in == bindparam("workflow")).limit(1)


def next_due(tx: Tx, workflow_id: str) -> Row | None:
    """Return a join that is complete, and at which some step still waits."""
    return tx.first(_due(tx.tables), {"workflow": workflow_id})


def close(tx: Tx, join: Row) -> None:
    tx.update_each(tx.tables.joins, [{"id": join.id, "due_in": None}])


def _with_runs(tables: Tables, *columns: Any) -> Any:
    return select(*columns).outerjoin_from(
        tables.steps, tables.runs, tables.runs.c.id == tables.steps.c.run_id
    )


def _text(tables: Tables) -> Any:
    return func.coalesce(tables.runs.c.result_json, tables.steps.c.value_json, "null")


@by_key
def _uncounted(tables: Tables, dialect: Dialect, key: str) -> Any:
    s = tables.steps.c
    about = (s.id, s.target, s.cause, s.is_failure, s.waits_at, s.is_counted, tables.runs.c.state)
    return _with_runs(tables, *about, func.length(_text(tables)).label("size")).where(
        dialect.among(s[key], "keys")
    )


@by_key
def _numbered(tables: Tables, dialect: Dialect) -> Any:
    return select(tables.joins).where(dialect.among(tables.joins.c.id, "keys"))


def count_ended(tx: Tx, workflow_id: str, key: str, values: Collection[Any]) -> None:
    """Count those of these steps whose turn has come and that have ended. `key` is "id" or "run_id".

    A step that ends before its turn, by a cancel or because a resume took it over, is counted at its turn.
    """
    for chunk in chunks(values):
        found = tx.all(_uncounted(tx.tables, tx.dialect, key), {"keys": tx.dialect.listed(chunk)})
        steps = [row for row in found if not (row.waits_at or row.is_counted or row.state in UNFINISHED)]
        if not steps:
            continue
        targets = {"keys": tx.dialect.listed({step.target for step in steps})}
        joins = {row.id: row._asdict() for row in tx.all(_numbered(tx.tables, tx.dialect), targets)}
        for step in steps:
            _count(joins[step.target], step, workflow_id)
        tx.update_each(tx.tables.steps, [{"id": step.id, "is_counted": True} for step in steps])
        tx.update_each(tx.tables.joins, list(joins.values()))


def _count(join: dict[str, Any], step: Row, workflow_id: str) -> None:
    join["waiting"] -= 1
    join["size"] += step.size + 1
    join["due_in"] = None if join["waiting"] else workflow_id
    cause, is_failure = step.cause, step.is_failure
    if cause is None and step.state not in ("succeeded", None):
        cause, is_failure = step.id, step.state != "cancelled"
    # The earliest failure is the one to tell. A cancelled step counts only where none has failed.
    if cause and (not join["cause"] or (not is_failure, cause) < (not join["is_failure"], join["cause"])):
        join.update(cause=cause, is_failure=is_failure)


def result_of(tx: Tx, canvas: Row) -> Value:
    keys = {"keys": tx.dialect.listed([canvases.first_id(canvas) + RESULT])}
    return value_of(tx, tx.first(_numbered(tx.tables, tx.dialect), keys))


def value_of(tx: Tx, join: Row) -> Value:
    """Return the result of a complete join's one step, or the list of its group's."""
    size = join.size + (1 if join.is_list else -1)
    if size > codec.MAX_WORKFLOW_BYTES or not canvases.fits(tx, size + codec.MAX_ARGUMENT_BYTES):
        return Value(codec.describe_size(size), is_cut=True)
    s, r = tx.tables.steps.c, tx.tables.runs.c
    query = _with_runs(tx.tables, s.id, _text(tx.tables), s.is_cut | r.result_is_cut).where(
        s.target == join.id
    )
    rows = sorted(map(tuple, tx.all(query)))
    text = ",".join(row[1] for row in rows)
    return Value(f"[{text}]" if join.is_list else text, any(row[2] for row in rows))
