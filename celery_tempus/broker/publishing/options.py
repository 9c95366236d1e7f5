"""The `apply_async` options of a run's message."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from celery import Task

from celery_tempus.engine.runs.outbox import OutboxRun
from celery_tempus.model.call import Call


def options_for(
    run: OutboxRun, call: Call, given: dict[str, Any], task: Task | None, now: datetime
) -> dict[str, Any]:
    """Combine a run's `given` options with its id, queue, deadline, time limits and attempt."""
    options = {"task_id": run.id, "add_to_parent": False, **given}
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
    # Sending as if the result were ignored keeps us off the result backend. The header tells the worker.
    ignore_result = options.get("ignore_result", getattr(task, "ignore_result", None))
    options["ignore_result"] = True
    options["headers"] = {**(options.get("headers") or {}), "ignore_result": ignore_result}
    if run.triggered_by == "schedule":
        options["headers"]["celery_beat_task"] = True
    return options
