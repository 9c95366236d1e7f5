"""Carries a trace of OpenTelemetry or Sentry through a row, from whoever asks for a run to its message.

Their own Celery integrations make the spans. Neither package is imported unless the app has done so.
"""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from typing import Any

from celery_tempus.model.message import custom_headers


def current() -> str | None:
    """Return the headers that continue the present trace, as JSON. None if there is no trace."""
    headers: dict[str, str] = {}
    if "opentelemetry.propagate" in sys.modules:
        sys.modules["opentelemetry.propagate"].inject(headers)
    if (sentry := _sentry()) and sentry.get_client().get_integration("celery").propagate_traces:
        theirs = {"sentry-trace": sentry.get_traceparent(), "baggage": sentry.get_baggage()}
        for name, value in theirs.items():
            if value:  # both packages write `baggage`, which is a list
                headers[name] = f"{headers[name]},{value}" if name in headers else value
    return json.dumps(headers) if headers else None


def continue_in(headers: dict[str, Any], trace_json: str) -> None:
    """Put a stored trace into a message's headers, in place of the trace of the beat that publishes it."""
    with suppress(ValueError, TypeError):  # a damaged trace stops no run
        trace = dict(json.loads(trace_json))
        headers.update(trace)
        if "sentry-trace" in trace:
            # Sentry reads only this inner copy. Celery shows it to the task in place of all custom headers.
            headers["headers"] = {**(headers.get("headers") or custom_headers(headers)), **trace}


def describe_span(row: Any) -> None:
    """Tell the span of the task that is running which job, instant, attempt and trigger it stands for."""
    opentelemetry, sentry = sys.modules.get("opentelemetry.trace"), _sentry()
    if not (opentelemetry or sentry):
        return
    job = row.job or row.workflow_job
    attributes = {
        **({"tempus.job": job} if job else {}),
        "tempus.instant": row.planned_at.isoformat(),
        "tempus.attempt": row.attempt,
        "tempus.trigger": row.triggered_by,
    }
    if opentelemetry:
        opentelemetry.get_current_span().set_attributes(attributes)
    if sentry:
        sentry.set_tags(attributes)  # for errors
        if span := sentry.get_current_span():
            for name, value in attributes.items():
                (getattr(span, "set_attribute", None) or span.set_data)(name, value)  # its name before 3.0


def _sentry() -> Any:
    """Return the package, if it has been set up to watch Celery."""
    sentry = sys.modules.get("sentry_sdk")
    get_client = getattr(sentry, "get_client", None)  # since 2.0
    return sentry if get_client and get_client().get_integration("celery") else None
