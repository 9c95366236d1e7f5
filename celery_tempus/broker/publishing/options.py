"""The `apply_async` options of a run's message."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from celery import Celery, Task

from celery_tempus.celery_hooks.tasks import ignores_result
from celery_tempus.engine.runs.outbox import OutboxRun
from celery_tempus.model.call import ETA, LISTED, OUR_OPTIONS, Call, call_of
from celery_tempus.model.run import CALLS


def arguments_for(run: OutboxRun, args: list[Any], given: dict[str, Any]) -> Sequence[Any]:
    """Return `args` as Celery would have had them: a list from beat, and mostly a tuple from a caller."""
    return tuple(args) if run.attempt > 1 or (run.triggered_by in CALLS and LISTED not in given) else args


def eta_of(app: Celery, run: OutboxRun, now: datetime) -> str | None:
    """Return the `request.eta` of a run that has waited as a row, where Celery's would be a message."""
    given = call_of(run).options.get(ETA) if run.triggered_by in CALLS else None
    if run.attempt == 1 and given is not True:
        return given if isinstance(given, str) else None
    return (run.planned_at if run.attempt == 1 else now).astimezone(app.timezone).isoformat()


def options_for(
    run: OutboxRun, call: Call, given: dict[str, Any], task: Task | None, now: datetime
) -> dict[str, Any]:
    """Combine a run's `given` options with its id, queue, deadline, time limits and attempt."""
    options = {"task_id": run.id, "add_to_parent": False, **given}
    for name in OUR_OPTIONS:
        options.pop(name, None)
    if not (run.from_beat_schedule and run.attempt == 1):
        options.pop("countdown", None)  # it has been waited for as a row
    if call.queue:
        options["queue"] = call.queue
    if call.priority is not None:
        options["priority"] = call.priority
    if run.expires_at:
        options["expires"] = (run.expires_at - now).total_seconds()
    if call.timeout:
        # The soft limit comes first, so that the task can clean up. The hard one is for those that will not.
        seconds = call.timeout.total_seconds()
        options.update(soft_time_limit=seconds, time_limit=seconds + min(max(seconds / 10, 1), 30))
    if run.attempt > 1:
        options["retries"] = run.attempt - 1
        options.setdefault("parent_id", run.id)  # as after `self.retry()`
    # Sending as if the result were ignored keeps us off the result backend. The header tells the worker.
    ignore_result = options.get("ignore_result", ignores_result(task))
    options["ignore_result"] = True
    options["headers"] = {**(options.get("headers") or {}), "ignore_result": ignore_result}
    if run.triggered_by == "schedule":
        options["headers"]["celery_beat_task"] = True
    return options
