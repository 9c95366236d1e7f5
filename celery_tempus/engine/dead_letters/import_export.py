"""Dead letters on their way out of the store and back in."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Literal

from sqlalchemy import select

from celery_tempus.db.transaction import AuditEntry, Row, Tx
from celery_tempus.engine.dead_letters import dead_letters
from celery_tempus.engine.runs import runs, transitions
from celery_tempus.model import codec
from celery_tempus.model.dead_letter import DeadLetterAttempt, DeadLetterRecord
from celery_tempus.model.error_groups import error_place, error_type
from celery_tempus.model.states import Transition

Verdict = Literal["added", "known", "incomplete"]

_PURGED = "Exported and purged."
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


def purge(tx: Tx, ids: Sequence[str]) -> int:
    """Take exported dead letters off the queue, so that an import can bring them back."""
    return len(dead_letters.discard(tx, ids, _PURGED, "purged")[0])


def _was_purged(row: Row) -> bool:
    if row.dead_at is None and row.handled_as is None:  # 0.1.0 handled it, and left only words
        return bool(row.reason and row.reason.endswith(_PURGED))
    return row.dead_at is None and row.handled_as == "purged"


def restore(tx: Tx, letters: Sequence[DeadLetterRecord], incomplete: Collection[str]) -> list[Verdict]:
    """Import dead letters. One that is still in the history returns only if it was purged."""
    verdicts: list[Verdict] = []
    for letter in letters:
        row = runs.find(tx, letter.id, lock=True)
        if row is None and letter.id in incomplete:
            verdicts.append("incomplete")
        elif row is None or _was_purged(row):
            if row:
                reason = row.reason.removesuffix(_PURGED).strip() or None
                runs.update(tx, [row], dead_at=row.finished_at, handled_as=None, reason=reason)
            else:
                _insert(tx, letter)
            tx.after_commit.audit_entries.append(AuditEntry("imported", letter.job, letter.id))
            verdicts.append("added")
        else:
            verdicts.append("known")
    return verdicts


def _insert(tx: Tx, letter: DeadLetterRecord) -> None:
    traceback = letter.attempts[-1].traceback if letter.attempts and letter.state != "timeout" else None
    run = {
        **{name: getattr(letter, name) for name in _COLUMNS},
        "call_json": codec.encode_nested(letter.call),
        "has_steps": bool(letter.call.get("workflow")),
        "result_json": None if letter.result is None else codec.encode(letter.result),
        "triggered_by": letter.trigger,
        "created_at": tx.now,
        "due_at": letter.planned_at,
        "dead_at": letter.finished_at,
        "error_type": error_type(letter.error),
        "error_place": error_place(traceback),
    }
    run["ends_as"] = run.pop("state")
    transitions.insert(tx, [run], Transition.IMPORT)
    tx.insert(
        tx.tables.attempts,
        [{**dict(attempt), "run_id": letter.id} for attempt in letter.attempts],
        skip_duplicates=True,
    )
