"""Stores and reads an attempt's output: its progress and the end of its log."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from typing import NamedTuple

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.errors import NotFound
from celery_tempus.model.log_lines import LogTail
from celery_tempus.model.progress import Progress, as_amount


class Output(NamedTuple):
    """What is to be stored of one attempt. Of two versions, the higher one stays."""

    run_id: str
    attempt: int
    version: int
    progress: Progress | None
    log: LogTail


def save(tx: Tx, outputs: Sequence[Output]) -> None:
    """Store each output, unless a later version is there. Safe to repeat."""
    table = tx.tables.outputs
    c, ordered = table.c, sorted(outputs, key=lambda output: output[:2])
    tx.insert(
        table, [{"run_id": one.run_id, "attempt": one.attempt} for one in ordered], skip_duplicates=True
    )
    for one in ordered:
        is_older = (c.run_id == one.run_id, c.attempt == one.attempt, c.version < one.version)
        values = {
            "version": one.version,
            "progress_json": json.dumps(astuple(one.progress)) if one.progress else None,
            "log": "\n".join(one.log.lines) if one.log.lines else None,
            "line_count": one.log.total,
        }
        tx.execute(table.update().where(*is_older), values)


def latest_attempt(row: Row) -> int:
    """The attempt whose output stands for a run. While it waits for a retry, that is the one before."""
    return int(row.attempt if row.started_at else max(row.attempt - 1, 1))


def progress_of(tx: Tx, rows: Sequence[Row]) -> dict[str, Progress]:
    """Read the progress of the runs that have any, by their ids."""
    c, found = tx.tables.outputs.c, {}
    latest = {row.id: latest_attempt(row) for row in rows if row.started_at or row.attempt > 1}
    query = select(c.run_id, c.attempt, c.progress_json).where(c.progress_json.is_not(None))
    for ids in chunks(latest):
        for run_id, attempt, text in tx.all(query.where(c.run_id.in_(ids))):
            with suppress(ValueError, TypeError):  # a damaged row hides no run
                done, total, message = json.loads(text)
                if attempt == latest[run_id]:
                    total = None if total is None else as_amount("total", total)
                    found[run_id] = Progress(as_amount("done", done), total, message and str(message))
    return found


def log_of(tx: Tx, run: Row, attempt: int | None) -> LogTail:
    """Read the log of one of a run's attempts, by default the latest. Raises NotFound."""
    c, attempt = tx.tables.outputs.c, latest_attempt(run) if attempt is None else attempt
    if attempt not in range(1, run.attempt + 1):
        raise NotFound(f"Run {run.id} has no attempt {attempt!r}: they count from 1 to {run.attempt}.")
    row = tx.first(select(c.log, c.line_count).where(c.run_id == run.id, c.attempt == attempt))
    return LogTail(tuple(row.log.split("\n")), row.line_count) if row and row.log is not None else LogTail()
