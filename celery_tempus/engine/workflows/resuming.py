"""Replaying a workflow resumes it. `building` takes over the steps that have succeeded."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.runs import runs
from celery_tempus.engine.workflows import canvases
from celery_tempus.errors import InvalidInput
from celery_tempus.model import codec
from celery_tempus.model.call import encode_call
from celery_tempus.model.run import Run


def resume(tx: Tx, dead_letter: Row, run_id: str, corrections: Mapping[str, Any]) -> None:
    """Have a new run go on from a dead letter. `corrections` are for the step that it names.

    Raises ValueError. One that was imported has no steps here, so it starts from the beginning.
    """
    earlier = canvases.find(tx, dead_letter.id)
    if corrections and not (earlier and earlier.failed_run):
        raise ValueError("it has no failed step whose arguments could be corrected")
    if earlier is None:
        return
    if not earlier.is_over:
        raise ValueError("some of its steps have not ended")
    try:
        encode_call(dict(corrections))
    except ValueError as error:
        raise InvalidInput(f"Nothing was replayed: {error}") from None
    about = {"run_id": run_id, "workflow_id": run_id, "resumes": dead_letter.id}
    by_step = codec.encode_nested({earlier.failed_run: corrections} if corrections else {})
    tx.insert(tx.tables.canvases, [{**about, "corrections_json": by_step}])


def runs_to_correct(tx: Tx, dead_letters: Collection[str]) -> list[Run]:
    """Return these runs, with the failed step in place of each workflow, under that workflow's job."""
    found = []
    for run in runs.get_many(tx, dead_letters):
        canvas = canvases.find(tx, run.id) if run.has_steps else None
        steps = runs.get_many(tx, [canvas.failed_run]) if canvas and canvas.failed_run else []
        found += [replace(step, job=run.job) for step in steps] if run.has_steps else [run]
    return found
