"""Reads runs' rows, and changes their columns other than `state`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, bindparam, func, select

from celery_tempus.db import bulk
from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import by_key
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.engine.limits import places
from celery_tempus.engine.runs import outputs
from celery_tempus.model import codec
from celery_tempus.model.limit import SINGLETON
from celery_tempus.model.progress import Progress
from celery_tempus.model.run import Attempt, Run, WaitingFor
from celery_tempus.model.text import is_name

_SHOWN_AS_STORED = (
    *("id", "job", "task", "state", "attempt", "worker", "reason", "error", "queue", "parent_id"),
    *("planned_at", "started_at", "finished_at", "created_at", "due_at", "sent_at", "missed_until"),
    *("result_is_cut", "workflow_id", "has_steps"),
)


def insert_returning_seq(tx: Tx, new: Sequence[dict[str, Any]]) -> dict[str, int]:
    """Insert the rows that no unique key refuses, for `transitions`. Returns each one's id and `seq`."""
    table = tx.tables.runs
    if not new:
        return {}
    if tx.dialect.takes_json_rows:
        statement = bulk.insertion(tx.dialect, table, tuple(new[0]), True, returning=("id", "seq"))
        return dict(tx.all(statement, bulk.insertion_parameters(tx.dialect, new)))
    tx.insert(table, new, skip_duplicates=True)
    query = select(table.c.id, table.c.seq)
    return {
        row.id: row.seq
        for ids in chunks(run["id"] for run in new)
        for row in tx.all(query.where(table.c.id.in_(ids)))
    }


@by_key
def _with_id(tables: Tables, lock: bool) -> Any:
    query = select(tables.runs).where(tables.runs.c.id == bindparam("run_id"))
    return query.with_for_update() if lock else query


def find(tx: Tx, run_id: str, *, lock: bool = False) -> Row | None:
    return tx.first(_with_id(tx.tables, lock), {"run_id": run_id}) if is_name(run_id) else None


@by_key
def _with_ids(tables: Tables, dialect: Dialect, lock: bool, skip_locked: bool) -> Any:
    query = select(tables.runs).where(dialect.among(tables.runs.c.id, "ids"))
    return query.with_for_update(skip_locked=skip_locked) if lock else query


def by_id(tx: Tx, ids: Collection[str], *, lock: bool = False, skip_locked: bool = False) -> dict[str, Row]:
    """Return the rows of these runs, oldest first."""
    query = _with_ids(tx.tables, tx.dialect, lock, skip_locked)
    rows = [row for chunk in chunks(ids) for row in tx.all(query, {"ids": tx.dialect.listed(chunk)})]
    return {row.id: row for row in sorted(rows, key=lambda row: row.seq)}


def lock_all_or_pass(tx: Tx, ids: Collection[str]) -> dict[str, Row] | None:
    """Lock and return the rows of these runs, without waiting. None if another transaction holds one."""
    found = by_id(tx, ids, lock=True, skip_locked=True)
    return None if by_id(tx, {*ids} - found.keys()) else found


def has_instant(tx: Tx, job: str, instant: datetime) -> bool:
    c = tx.tables.runs.c
    return tx.first(select(c.seq).where(c.job == job, c.instant == instant)) is not None


def instants_with_runs(tx: Tx, job: Row, since: datetime) -> set[datetime]:
    """Return the instants that got their run ahead of planning: by a backfill, or under a wrong clock."""
    if not isinstance(job.has_runs_until, datetime) or job.has_runs_until < since:
        return set()
    c = tx.tables.runs.c
    return set(tx.column(select(c.instant).where(c.job == job.name, c.instant.between(since, tx.now))))


@by_key
def _update_numbered(tables: Tables, dialect: Dialect) -> Any:
    return tables.runs.update().where(dialect.among(tables.runs.c.seq, "numbers"))


def update(tx: Tx, rows: Collection[Row], **values: Any) -> None:
    """Change rows that this transaction has locked. Their state is for `transitions` to change."""
    assert "state" not in values
    execute_for(tx, _update_numbered(tx.tables, tx.dialect), rows, values)


def execute_for(tx: Tx, statement: Any, rows: Collection[Row], values: dict[str, Any]) -> int:
    """Run an UPDATE that takes its rows' `seq` as "numbers". Returns how many rows it matched."""
    if computed := {name: value for name, value in values.items() if isinstance(value, ColumnElement)}:
        statement = statement.values(computed)
        values = {name: value for name, value in values.items() if name not in computed}
    numbers = (tx.dialect.listed(chunk) for chunk in chunks(row.seq for row in rows))
    return sum(tx.execute(statement, {**values, "numbers": each}).rowcount for each in numbers)


def get_many(tx: Tx, ids: Collection[str]) -> list[Run]:
    runs = tx.tables.runs
    queries = (select(runs).where(runs.c.id.in_(chunk)) for chunk in chunks(filter(is_name, ids)))
    return with_attempts(tx, [row for query in queries for row in tx.all(query)])


def dead_letter_of(tx: Tx, name: str) -> ColumnElement[bool]:
    """Match the dead letters of a job, or of a task for calls, which have no job."""
    c = tx.tables.runs.c
    return c.dead_at.is_not(None) & (func.coalesce(c.job, c.task) == name)


def with_attempts(tx: Tx, rows: Sequence[Row]) -> list[Run]:
    attempts = tx.tables.attempts
    recorded: dict[str, list[Attempt]] = defaultdict(list)
    for ids in chunks(row.id for row in rows if row.attempt > 1 or row.state != "succeeded"):
        for item in tx.all(select(attempts).where(attempts.c.run_id.in_(ids)).order_by(attempts.c.number)):
            recorded[item.run_id].append(Attempt(*(getattr(item, field.name) for field in fields(Attempt))))
    progress = outputs.progress_of(tx, rows)
    waiting = places.of(tx, rows)
    return [as_run(row, recorded[row.id], progress.get(row.id), waiting.get(row.seq)) for row in rows]


def as_run(
    row: Row,
    recorded: Sequence[Attempt] = (),
    progress: Progress | None = None,
    place: places.Place | None = None,
) -> Run:
    """Convert a row for users. An attempt that has no row of its own is read from the run's."""
    attempts = list(recorded)
    if row.started_at and not (attempts and attempts[-1].number == row.attempt):
        attempts.append(Attempt(row.attempt, row.state, row.worker, row.started_at, row.finished_at))
    call = _readable(row.call_json)
    call = call if isinstance(call, dict) else {}
    return Run(
        **{name: getattr(row, name) for name in _SHOWN_AS_STORED} | _in_line(place),
        trigger=row.triggered_by,
        key=row.submit_key,
        seq=row.seq,
        result=row.result_json and _readable(row.result_json),
        args=call.get("args", []),
        kwargs=call.get("kwargs", {}),
        cancel_requested=row.cancel_reason is not None,
        is_dead_letter=row.dead_at is not None,
        attempts=tuple(attempts),
        progress=progress,
        waiting_for=_waiting_for(row),
    )


def _in_line(place: places.Place | None) -> dict[str, Any]:
    if place is None:
        return {}
    if place.limit.startswith(SINGLETON):
        return {
            "reason": f"It waits for another run of its SingletonTask, at place {place.number:,} in the line."
        }
    reason = f"It waits for the limit {place.limit!r}, at place {place.number:,} in the line."
    return {"limit": place.limit, "place": place.number, "reason": reason}


def _waiting_for(row: Row) -> WaitingFor | None:
    if row.awaits_steps and row.finished_at is None:
        return "steps"
    if row.state != "pending":
        return None
    if row.waited and row.lock_key and not row.lock_held:
        return "overlap"
    if places.is_in_line(row):
        return "limit" if row.always_sealed else "overlap"
    return "retry" if row.attempt > 1 else "time"


def _readable(text: str) -> Any:
    """Decode a stored value, or return its text, so that a damaged run hides no other."""
    try:
        return codec.decode(text)
    except ValueError:
        return text
