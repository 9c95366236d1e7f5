"""A job's definition as lines for people to read, on its page and in a terminal."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any, NamedTuple

from celery_tempus.admin import job_fields
from celery_tempus.admin.job_fields import Field, Translate
from celery_tempus.model.fields import listed
from celery_tempus.model.timing import Timing
from celery_tempus.sources import schedule_text

_MOST_LINES = 40
_LONGEST_LINE = 400
_CODE = ("task", "args", "kwargs", "http", "workflow", "schedule", "options")


class Entry(NamedTuple):
    """One field that a definition sets."""

    field: str
    label: str
    lines: list[str]
    is_code: bool


def entries(definition: Mapping[str, Any], _: Translate) -> Iterator[Entry]:
    """Yield the fields that a definition sets, in the order of the form."""
    for section in job_fields.sections(_).values():
        for name, group in groupby(section.fields, lambda field: field.path.partition(".")[0]):
            if name not in definition:
                continue
            first, *parts = group
            if name == "http":
                lines = _call(definition[name], parts[1].value_in(definition) or ())
            else:
                lines = _parts(parts, definition, _) if parts else _lines(first, definition[name], _)
            shown = [_cut(line) for line in islice(lines, _MOST_LINES)] + ["…" for _ in islice(lines, 1)]
            yield Entry(name, section.title if parts else first.label, shown or [_("yes")], name in _CODE)


def _lines(field: Field, value: Any, _: Translate) -> Iterator[str]:
    if field.path == "workflow":
        yield from _steps(value)
    elif field.kind == "schedule":
        for schedule in Timing(schedule=value).schedule:
            yield from schedule_text.as_lines([schedule]).splitlines()
    elif field.kind == "json":
        yield from _assignments(value) if isinstance(value, dict) else map(_json, value)
    elif field.kind == "rows":
        first, *others = field.columns
        for row in value:
            yield " · ".join([row[first.path], *_parts(others, row, _)])
    elif field.kind == "flag":
        yield _("yes") if value else _("no")
    elif field.choices:
        yield ", ".join(field.choices[each] for each in listed(value)) or _("no")
    else:
        yield field.as_text(value)


def _parts(fields: list[Field], data: Mapping[str, Any], _: Translate) -> Iterator[str]:
    for field in fields:
        if (value := field.value_in(data)) is not None:
            yield f"{field.label}: {', '.join(_lines(field, value, _))}"


def _call(call: Mapping[str, Any], headers: Any) -> Iterator[str]:
    has_body = call.get("body") is not None
    yield f"{str(call.get('method') or ('POST' if has_body else 'GET')).upper()} {call.get('url')}"
    for header in headers:
        yield f"{header['name']}: {header['value'] or ''}" + (f"${header['env']}" if "env" in header else "")
    if has_body:
        yield from _json(call["body"], indent=2).splitlines()


def _steps(part: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """Outline a workflow, with the members of a chain or a group under it."""
    nested = ("chain", "group", "link", "link_error")
    if "task" in part:
        arguments = ", ".join([*map(_json, part.get("args", ())), *_assignments(part.get("kwargs", {}), "=")])
        others = {key: value for key, value in part.items() if key not in ("task", "args", "kwargs", *nested)}
        yield " · ".join([f"{indent}{part['task']}({arguments})", *_assignments(others)])
    for key in filter(part.__contains__, nested):
        inner = indent if key in nested[:2] else f"{indent}  "
        yield f"{inner}{key}:"
        for member in listed(part[key]):
            yield from _steps(member, f"{inner}  ") if isinstance(member, dict) else [f"{inner}  {member}"]


def _assignments(values: Mapping[str, Any], sign: str = " = ") -> Iterator[str]:
    for name, value in values.items():
        yield f"{name if name.isidentifier() else _json(name)}{sign}{_json(value)}"


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def _cut(line: str) -> str:
    # Half of a surrogate pair has no UTF-8.
    return line[:_LONGEST_LINE].encode(errors="backslashreplace").decode() + "…" * (len(line) > _LONGEST_LINE)
