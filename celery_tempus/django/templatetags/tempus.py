"""Filters for the admin's pages."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any

from django import template

from celery_tempus.admin.explanations import with_local_times
from celery_tempus.admin.results import readable_result
from celery_tempus.admin.views import RunView
from celery_tempus.admin.wording import ENGLISH

register = template.Library()


@register.filter
def in_zone(moment: datetime | None, zone: str) -> str:
    return ENGLISH.time(moment, zone) if moment else "-"


@register.filter
def with_times_in(reason: str, zone: str) -> str:
    return with_local_times(reason, zone, ENGLISH)


@register.filter
def result(run: RunView) -> str:
    return readable_result(run.task, run.result)


@register.filter
def as_json(value: Any) -> str:
    """Write a value for reading. Half of a surrogate pair, which no page can hold, stays escaped."""
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode()
