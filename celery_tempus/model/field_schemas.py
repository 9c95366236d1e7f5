"""JSON Schemas of the values that our own parsers read, and that pydantic therefore cannot describe."""

from __future__ import annotations

from typing import Any

from celery_tempus.model.text import MAX_NAME
from celery_tempus.schedules.calendars import MAX_DATES, MAX_OFFSET, WEEKDAYS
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
_RULE: Schema = {
    "type": "string",
    "pattern": "[Ff][Rr][Ee][Qq]=",
    "description": "An RFC 5545 rule, which may come with DTSTART and EXDATE lines.",
}
SCHEDULE: Schema = {
    "anyOf": [
        _CRON,
        _RULE,
        {"type": "number", "exclusiveMinimum": 0, "description": "An interval in seconds."},
        _form(
            {"cron": _CRON},
            timezone={"type": ["string", "null"]},
            gap={"enum": ["run", "skip"]},
            days={"enum": ["or", "and"]},
        ),
        _form(
            {"rrule": _RULE},
            start={**INSTANT, "type": ["string", "null"]},
            timezone={"type": ["string", "null"]},
        ),
        _form({"every": POSITIVE_DURATION}),
        _form({"at": INSTANT}),
        _form({"solar": {"enum": _SOLAR_EVENTS}, "lat": _degrees(90), "lon": _degrees(180)}),
    ]
}
_DATES: Schema = {
    "type": "array",
    "items": {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d$"},
    "maxItems": MAX_DATES,
}
CALENDAR = _form(
    {},
    country={"type": ["string", "null"], "description": "Its public holidays are closed. A code such as US."},
    subdivision={"type": ["string", "null"], "description": "A state or region of the country."},
    market={"type": ["string", "null"], "description": "Its holidays are closed. A code such as NYSE."},
    weekend={"type": "array", "items": {"enum": [*WEEKDAYS]}, "default": ["sat", "sun"]},
    closed={**_DATES, "description": "Further closed dates."},
    open={**_DATES, "description": "Dates that are open whatever else says."},
    roll={"enum": ["skip", "previous", "next"], "description": "Where an instant on a closed day goes."},
    offset={
        "type": "integer",
        "minimum": -MAX_OFFSET,
        "maximum": MAX_OFFSET,
        "description": "Then moves it by this many open days.",
    },
)
