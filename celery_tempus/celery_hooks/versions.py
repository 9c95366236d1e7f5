"""Which Celery this is, and whether it has all that a worker hooks into."""

from __future__ import annotations

from typing import Any

import celery
from celery.app import trace
from celery.worker import control, state
from celery.worker.request import Request

SUPPORTED = "5.4 to 5.7"
VERSION: tuple[int, int] = (celery.version_info.major, celery.version_info.minor)

_OF_CONSUMER = f"""
    call_soon {"call_soon_ack" if VERSION >= (5, 7) else ""} controller create_task_handler on_close
    on_connection_error_after_connected on_task_request on_unknown_task strategies update_strategies
    _restore_prefetch_count_after_connection_restart
"""
_OF_REQUEST = """
    acknowledge acknowledged on_accepted on_failure on_success on_timeout reject
    _already_cancelled _already_revoked _announce_revoked _context
"""


def missing_hooks(consumer: Any) -> list[str]:
    """The names that a worker with Tempus needs, and that this Celery or this consumer lacks."""
    needed = (
        ("Consumer", consumer, _OF_CONSUMER),
        ("Request", Request, _OF_REQUEST),
        ("trace", trace, "build_tracer task_has_custom"),
        ("state", state, "active_requests requests reserved_requests revoked task_ready task_reserved"),
        ("control", control, "Panel active_queues"),
    )
    return [
        f"{label}.{name}"
        for label, owner, names in needed
        for name in names.split()
        if not hasattr(owner, name)
    ]
