"""JSON Schemas of the values that our own parsers read, and that pydantic therefore cannot describe."""

from __future__ import annotations

from typing import Any

from celery_tempus.model.text import MAX_NAME
from celery_tempus.schedules.durations import LONGEST, TEXT_PATTERN

Schema = dict[str, Any]

_SOLAR_EVENTS = [
    "sunrise",
    "solar_noon",
    "sunset",
    *(f"{edge}_{kind}" for edge in ("dawn", "dusk") for kind in ("civil", "nautical", "astronomical")),
]


def _duration(bound: str) -> Schema:
    return {"type": ["number", "string"], bound: 0, "maximum": LONGEST.days * 86_400, "pattern": TEXT_PATTERN}


def _form(required: Schema, **optional: Schema) -> Schema:
    properties = {**required, **optional}
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


def _degrees(limit: int) -> Schema:
    return {"type": "number", "minimum": -limit, "maximum": limit}


NAME: Schema = {"type": "string", "minLength": 1, "maxLength": MAX_NAME, "pattern": r"^\S(.*\S)?$"}
DURATION = _duration("minimum")
POSITIVE_DURATION = _duration("exclusiveMinimum")
# Not `format: date-time`, which demands a zone.
INSTANT: Schema = {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d([Tt ]\d\d:\d\d.*)?$"}
_CRON: Schema = {
    "type": "string",
    "pattern": r"^\s*(@\w+|\S+(\s+\S+){4,5})\s*$",
    "description": "Cron text: five fields, or six with seconds first.",
}
SCHEDULE: Schema = {
    "anyOf": [
        _CRON,
        {"type": "number", "exclusiveMinimum": 0, "description": "An interval in seconds."},
        _form(
            {"cron": _CRON},
            timezone={"type": ["string", "null"]},
            gap={"enum": ["run", "skip"]},
            days={"enum": ["or", "and"]},
        ),
        _form({"every": POSITIVE_DURATION}),
        _form({"at": INSTANT}),
        _form({"solar": {"enum": _SOLAR_EVENTS}, "lat": _degrees(90), "lon": _degrees(180)}),
    ]
}
