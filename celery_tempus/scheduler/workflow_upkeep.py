"""Does the work of workflows that was too much for the transaction in which it arose, and their timeouts."""

from __future__ import annotations

import time

from celery_tempus.db.dialects.sqlite import SQLite
from celery_tempus.db.store import Store
from celery_tempus.engine.workflows import building, progress, upkeep

_WHILE_IDLE = 30.0  # `Maintenance` wakes it as soon as a workflow is open
_WHILE_OPEN = 0.25
_WHILE_BUSY = 0.005
_FOR_OTHER_WRITERS = 0.14  # SQLite keeps no queue of them; one that waits tries again every 0.1 s
_NOTE_QUEUES_EVERY = 2.0


class WorkflowUpkeep:
    """Moves on the workflows that are due, by one short transaction each."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._plans: dict[str, dict[str, building.Plan]] = {}  # of large canvases, by workflow and run
        self._note_queues_at = float("-inf")

    def step(self) -> float:
        """Make one pass. Returns the seconds until the next."""
        store = self._store
        if not store.read(upkeep.any_open):
            self._plans.clear()
            return _WHILE_IDLE
        if (started := time.monotonic()) >= self._note_queues_at:
            store.autocommit(upkeep.note_unserved)
            took = time.monotonic() - started
            self._note_queues_at = started + max(_NOTE_QUEUES_EVERY, 20 * took)
        return _WHILE_BUSY if self.advance_due(isinstance(store.dialect, SQLite)) else _WHILE_OPEN

    def advance_due(self, pauses: bool = False) -> bool:
        """Returns whether any workflow was due. One that fails keeps no other from its turn."""
        due, earlier, errors = self._store.read(upkeep.due), self._plans, []
        self._plans = {}
        for workflow_id in due:
            try:
                self._plans[workflow_id] = self._large_plan(workflow_id, earlier.get(workflow_id, {}))
                self._store.write(progress.advance, workflow_id, self._plans[workflow_id])
            except Exception as error:
                errors.append(error)
            if pauses:
                time.sleep(_FOR_OTHER_WRITERS)
        if errors:
            raise errors[0]
        return bool(due)

    def _large_plan(self, workflow_id: str, known: dict[str, building.Plan]) -> dict[str, building.Plan]:
        """Return the plan of one large canvas that is yet to be built. Making it can take a second."""
        to_do = self._store.read(progress.canvases_to_do, workflow_id)
        large = {canvas.run_id: canvas for canvas in to_do if canvas.is_large and canvas.built is not None}
        if large.keys() & known.keys():
            return known
        for run_id, canvas in large.items():
            return {run_id: building.plan_of(self._store.read(building.stored_call, run_id), canvas)}
        return {}
