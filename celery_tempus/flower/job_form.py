"""What the job form's controls hold when it opens."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery_tempus.admin.job_fields import Field
from celery_tempus.model.timing import Timing
from celery_tempus.sources import schedule_text

_LONGEST_ON_ONE_LINE = 40


def text_of(field: Field, value: Any, as_json: Callable[..., str]) -> str:
    """Write a value so that static/job_form.js reads it back."""
    if value is None:
        return ""
    if field.kind == "schedule":
        return schedule_text.as_lines(Timing(schedule=value).schedule)
    if field.kind == "body" and isinstance(value, str) and not value.lstrip().startswith(("{", "[", '"')):
        return value.encode(errors="backslashreplace").decode()
    if field.kind in ("json", "body"):
        return as_json(value, 2 if len(as_json(value)) > _LONGEST_ON_ONE_LINE else None)
    return field.as_text(value).upper() if field.path == "http.method" else field.as_text(value)
