"""An example request for each route of the HTTP API."""

from __future__ import annotations

import json
import shlex
from typing import Any

from celery_tempus.admin.routes import ROUTES

_JOB = {"name": "nightly", "task": "shop.report", "schedule": "0 3 * * *"}
# By the first part of a route's path: the thing that the path names.
_NAMES = {
    "jobs": "nightly",
    "runs": "$RUN_ID",
    "run-keys": "cart:5",
    "limits": "mail",
    "projects": "billing",
    "keys": "$KEY_ID",
}
# These two go by a route's operation id.
_QUERIES = {
    "preview_schedule": "schedule=0+3+*+*+*&timezone=Europe/Berlin",
    "list_jobs": "state=failing",
    "list_runs": "state=failed&limit=5",
    "sync_jobs": "dry_run=true",
}
_BODIES: dict[str, Any] = {
    "save_job": _JOB,
    "sync_jobs": [_JOB],
    "edit_job": {"changes": {"queue": "slow", "retry.attempts": 3}},
    "run_job": {"kwargs": {"full": True}},
    "pause_job": {"reason": "The warehouse is down", "until": "2h"},
    "backfill_job": {"start": "2025-03-01T00:00:00Z", "end": "2025-03-08T00:00:00Z"},
    "submit_runs": {"runs": [{"task": "shop.remind", "args": [5], "after": "1h", "key": "cart:5"}]},
    "cancel_runs": {"job": "nightly", "trigger": "backfill"},
    "replay_dead_letters": {"job": "nightly"},
    "discard_dead_letters": {"job": "nightly"},
    "set_limit": {"concurrency": 5, "rate": "100/m"},
    "save_project": {"name": "billing", "base_url": "https://billing.example.com"},
    "set_member": {"person": "deniz", "role": "reader"},
    "remove_member": {"person": "deniz"},
    "create_key": {"project": "billing"},
    "rotate_key": {"grace": "10m"},
}


def as_curl(operation_id: str) -> str:
    """Return a shell command that calls a route. Behind a proxy, only the reader knows Flower's address."""
    route = next(route for route in ROUTES if route.operation_id == operation_id)
    path = route.path.format_map(
        {name: _NAMES[route.path.split("/")[1]] for name in route.pattern.groupindex}
    )
    query = f"?{_QUERIES[operation_id]}" if operation_id in _QUERIES else ""
    lines = ['curl -H "Authorization: Bearer $TEMPUS_API_KEY"', f'"$FLOWER/tempus/api/v1{path}{query}"']
    if route.method == "POST":
        lines.append(f"--json {shlex.quote(json.dumps(_BODIES.get(operation_id, {})))}")
    return " \\\n  ".join(lines)
