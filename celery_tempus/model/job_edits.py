"""An edit of some of a job's fields: how it is applied, and how the record of actions tells of it."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from celery_tempus.model.job import JOB_FIELDS, name_in
from celery_tempus.model.secrets import masked
from celery_tempus.schedules import format_duration, parse_duration

DATA_FIELDS = ("args", "kwargs", "options", "workflow", "http")  # which some readers may not see

_WITH_PARTS = ("http", "retry", "calendar")
# A job runs a task, an HTTP call or a workflow.
_REPLACED_BY = {
    "task": ("http", "workflow"),
    "http": ("task", "args", "kwargs", "workflow"),
    "workflow": ("task", "http"),
}
_DURATIONS = ("jitter", "catch_up_window", "deadline", "timeout", "expires", "retry.delay", "retry.max_delay")
_MOST_LINES = 12
_LONGEST_VALUE = 60
_UNSET = object()


def edited(definition: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Lay changes over a definition. None unsets a field, and `retry.attempts` names a part of one."""
    given = {path.partition(".")[0] for path, value in changes.items() if value is not None}
    replaced = {field for each in given for field in _REPLACED_BY.get(each, ())}
    result = {field: value for field, value in definition.items() if field not in replaced}
    for path, value in changes.items():
        field, _, part = path.partition(".")
        if part and field in _WITH_PARTS and isinstance(parts := result.get(field, {}), dict):
            if value is not None or field in result:
                result[field] = _with(parts, part, value)
        else:
            result = _with(result, path, value)
    if name_in(result) != definition["name"]:
        raise ValueError("name: a job cannot be renamed. Add one under the new name, and delete this one")
    return result


def _with(fields: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    return {key: item for key, item in {**fields, name: value}.items() if key != name or value is not None}


def describe_edit(before: dict[str, Any], after: dict[str, Any]) -> str:
    """Say what differs between two definitions, one line for each value, with secrets masked."""
    lines = [*_differences("", before, after, masked(before), masked(after))]
    rest = sorted({_field_of(line) for line in lines[_MOST_LINES:]})
    return "\n".join([*lines[:_MOST_LINES], *map(_only_named, rest)])


def _differences(path: str, old: Any, new: Any, old_shown: Any, new_shown: Any) -> Iterator[str]:
    if repr(old) == repr(new):  # to Python, 1 equals True
        return
    sides: list[Any] = [{} if each is _UNSET else each for each in (old, new, old_shown, new_shown)]
    if all(isinstance(each, dict) for each in sides) and (sides[0] or sides[1]) and path != "schedule":
        for key in {**sides[0], **sides[1]}:
            name = key if key.isidentifier() and len(key) <= _LONGEST_VALUE else _brief(key)
            yield from _differences(f"{path}.{name}".lstrip("."), *(each.get(key, _UNSET) for each in sides))
    elif _brief(old_shown) == _brief(new_shown):
        yield _only_named(path)
    else:
        word = _duration if path in _DURATIONS else _brief
        yield f"{path} from {word(old_shown)} to {word(new_shown)}"


def _duration(value: Any) -> str:
    return format_duration(parse_duration(value)) if isinstance(value, int | float) else _brief(value)


def _brief(value: Any) -> str:
    text = "unset" if value is _UNSET else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"


def _field_of(line: str) -> str:
    return re.split(r"[. ]", line, maxsplit=1)[0]


def _only_named(path: str) -> str:
    return f"{path} changed"


def without_values(description: str, hidden: Collection[str]) -> str:
    """Cut what `describe_edit` says of these fields down to their names."""
    lines = (
        _only_named(field) if field in hidden else line
        for line in description.split("\n")
        if (field := _field_of(line)) in JOB_FIELDS  # a text that was too long has lost its middle
    )
    return "\n".join(dict.fromkeys(lines))
