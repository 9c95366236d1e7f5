"""Masks secrets in what Celery logs and tells Flower about a run's result or error."""

from __future__ import annotations

import logging
from typing import Any

from celery.app import trace

from celery_tempus.model.passwords import hide_passwords
from celery_tempus.worker.current import running

_TEXTS = ("result", "return_value", "exc", "exception", "traceback")


def hide_secrets(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a task's event or log line."""
    shown = {name: hide_passwords(str(fields[name])) for name in _TEXTS if fields.get(name) is not None}
    return {**fields, **shown}


def mask_log() -> None:
    trace.logger.addFilter(_mask_record)


def _mask_record(record: logging.LogRecord) -> bool:
    if running.get() is not None and isinstance(record.args, dict):
        record.args.update(hide_secrets(record.args))  # in place, since it is also the record's `data`
        if record.exc_info:
            # A formatter prints this in place of the traceback, which stays for the likes of Sentry.
            record.exc_text = record.args.get("traceback", "").rstrip() or None
    return True
