"""Dead letters on their way out of the store and back in."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Literal

from sqlalchemy import select

from celery_tempus.db.transaction import AuditEntry, Row, Tx
from celery_tempus.engine.runs import runs
from celery_tempus.model import codec
from celery_tempus.model.dead_letter import DeadLetterAttempt, DeadLetterRecord

Verdict = Literal["added", "known", "incomplete"]

PURGED = "Exported and purged."
_COLUMNS = tuple(DeadLetterRecord.model_fields.keys() - {"call", "trigger", "result", "attempts"})


def read(tx: Tx, ids: Sequence[str]) -> list[DeadLetterRecord]:
    table = tx.tables.runs
    rows = tx.all(
        select(table).where(table.c.id.in_(ids), table.c.dead_at.is_not(None)).order_by(table.c.seq)
    )
    return [
        DeadLetterRecord.model_construct(
            **{name: getattr(row, name) for name in _COLUMNS},
            call=_call_of(row),
            result=codec.as_json(run.result),
            trigger=row.triggered_by,
            attempts=[DeadLetterAttempt.model_validate(attempt) for attempt in run.attempts],
        )
        for row, run in zip(rows, runs.with_attempts(tx, rows), strict=True)
    ]


def _call_of(row: Row) -> Any:
    try:
        return codec.as_json(codec.decode(row.call_json))
    except ValueError:
        return {"damaged": row.call_json}


def restore(tx: Tx, letters: Sequence[DeadLetterRecord], incomplete: Collection[str]) -> list[Verdict]:
    """A letter whose run is still in the history returns only if it was purged, never if it was handled."""
    verdicts: list[Verdict] = []
    for letter in letters:
        row = runs.find(tx, letter.id, lock=True)
        if row is None and letter.id in incomplete:
            verdicts.append("incomplete")
        elif row is None or (row.dead_at is None and (row.reason or "").endswith(PURGED)):
            if row:
                runs.update(
                    tx, [row], dead_at=row.finished_at, reason=row.reason.removesuffix(PURGED).strip() or None
                )
            else:
                _insert(tx, letter)
            tx.after_commit.audit_entries.append(AuditEntry("imported", letter.job, letter.id))
            verdicts.append("added")
        else:
            verdicts.append("known")
    return verdicts


def _insert(tx: Tx, letter: DeadLetterRecord) -> None:
    run = {
        **{name: getattr(letter, name) for name in _COLUMNS},
        "call_json": codec.encode(letter.call),
        "result_json": None if letter.result is None else codec.encode(letter.result),
        "triggered_by": letter.trigger,
        "created_at": tx.now,
        "due_at": letter.planned_at,
        "dead_at": letter.finished_at,
    }
    tx.insert(tx.tables.runs, [run])
    tx.insert(
        tx.tables.attempts,
        [{**dict(attempt), "run_id": letter.id} for attempt in letter.attempts],
        skip_duplicates=True,
    )
