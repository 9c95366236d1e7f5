"""A canvas as data: `{chain: [...]}`, `{group: [...]}` or a step, nested freely.

`checked` validates one and returns the form that is stored. Everything else here takes that form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from celery_tempus.model import codec
from celery_tempus.model.call import WORKFLOW_TASK, Call, encode_call
from celery_tempus.model.fields import did_you_mean, explain, listed
from celery_tempus.model.http_call import HTTP_TASK, HttpCall, expand_http
from celery_tempus.model.limit import Limit
from celery_tempus.schedules import parse_instant

Part = dict[str, Any]

MOST_STEPS = 100_000
MOST_LEVELS = 100
MOST_BYTES = 32 * 2**20
TOO_MANY_STEPS = f"a workflow has at most {MOST_STEPS:,} steps"
TOO_MANY_LEVELS = f"a workflow has at most {MOST_LEVELS} levels"

COMPOUNDS = ("chain", "group")
FOLLOWERS = ("link", "link_error")
CALL_FIELDS_OF_STEPS = (
    *("task", "args", "kwargs", "queue", "priority", "expires", "options"),
    *("retry", "timeout", "logs", "limits"),
)
STEP_FIELDS = (*CALL_FIELDS_OF_STEPS, "http", "immutable")
# The options by which Celery ties a canvas together. Here the rows do that.
WIRING = (
    *("task_id", "group_id", "group_index", "chord", "chain", "root_id", "parent_id", "reply_to"),
    *FOLLOWERS,
)
_LONGEST_PATH = 200


class CanvasError(ValueError):
    """A part of a canvas is refused. The message starts with the path to it."""

    def __init__(self, path: str, problem: str) -> None:
        if len(path) > _LONGEST_PATH:
            path = f"{path[: _LONGEST_PATH // 2]}...{path[-_LONGEST_PATH // 2 :]}"
        super().__init__(f"{path}: {problem}" if path else problem)


class Checked(NamedTuple):
    canvas: Part
    steps: int


def checked(data: Any) -> Checked:
    """Validate a canvas. Raises CanvasError."""
    checker = _Checker()
    canvas = checker.part(data, "", 0)
    return Checked(canvas, checker.steps)


def path_to(path: str, field: str, position: int) -> str:
    return f"{path}.{field}[{position}]" if path else f"{field}[{position}]"


class _Checker:
    def __init__(self) -> None:
        self.steps = self._bytes = 0

    def part(self, data: Any, path: str, level: int) -> Part:
        if not isinstance(data, Mapping):
            raise CanvasError(path, f"must be a step, a chain or a group, not {type(data).__name__}")
        kind = next((kind for kind in COMPOUNDS if kind in data), None)
        known = (kind, *FOLLOWERS) if kind else (*STEP_FIELDS, *FOLLOWERS)
        for field in data:
            if field not in known:
                hint = did_you_mean(str(field), (*known, *COMPOUNDS))
                raise CanvasError(
                    path, f"a {kind} has no field {field!r}" if kind else f"unknown field {field!r}{hint}"
                )
        part = {kind: self._members(kind, data[kind], path, level)} if kind else self._step(data, path)
        for field in FOLLOWERS:
            if data.get(field):
                part[field] = self._parts(field, listed(data[field]), path, level)
        return part

    def _parts(self, field: str, given: Any, path: str, level: int) -> list[Part]:
        if level >= MOST_LEVELS:
            raise CanvasError(path, TOO_MANY_LEVELS)
        return [self.part(each, path_to(path, field, at), level + 1) for at, each in enumerate(given)]

    def _members(self, kind: str, given: Any, path: str, level: int) -> list[Part]:
        if not isinstance(given, (list, tuple)):
            raise CanvasError(path, f"{kind}: must be a list, not {type(given).__name__}")
        members = self._parts(kind, given, path, level)
        if kind == "chain" and not members:
            raise CanvasError(path, "a chain needs a step")
        if not members:
            self._count(path, 0)  # an empty group takes a row too
        for at, member in enumerate(members if kind == "group" else ()):
            if "group" in member and len(member) > 1:
                problem = "a group directly inside a group is part of it, and has no link of its own"
                raise CanvasError(path_to(path, kind, at), problem)
        return members

    def _step(self, data: Mapping[str, Any], path: str) -> Part:
        fields = {field: value for field, value in data.items() if field not in FOLLOWERS}
        try:
            is_immutable = fields.pop("immutable", False)
            if not isinstance(is_immutable, bool):
                raise ValueError("immutable: must be true or false")
            call = Call.model_validate(expand_http(fields))
            _check_step(call)
            step = call.to_data()
            size = len(encode_call(step))
        except ValueError as error:
            raise CanvasError(path, explain(error)) from None
        self._count(path, size)
        return {**step, "immutable": True} if is_immutable else step

    def _count(self, path: str, size: int) -> None:
        self.steps += 1
        self._bytes += size
        if self.steps > MOST_STEPS:
            raise CanvasError(path, TOO_MANY_STEPS)
        if self._bytes > MOST_BYTES:
            raise CanvasError(path, f"a workflow's steps take at most {MOST_BYTES // 2**20} MiB as JSON")


def _check_step(call: Call) -> None:
    if call.task == WORKFLOW_TASK:
        raise ValueError(f"task: {WORKFLOW_TASK} only names a workflow; nest a chain or a group instead")
    call.check_savable()
    for option in call.options.keys() & WIRING:
        raise ValueError(f"options: {option}: the workflow ties its steps together itself")
    try:
        if call.options.get("eta") is not None:
            parse_instant(call.options["eta"])
    except ValueError as error:
        raise ValueError(f"options: eta: {error}") from None
    try:
        if call.task == HTTP_TASK:
            HttpCall.model_validate(call.kwargs)
    except ValueError as error:
        raise ValueError(f"http: {explain(error)}") from None


def is_mutable(step: Part) -> bool:
    """Whether the step takes what comes before it as arguments. An HTTP call has no use for it."""
    return not step.get("immutable") and step["task"] != HTTP_TASK


class Placed(NamedTuple):
    """A step and the path to it. It `gets` the workflow's "arguments", a "result" or a "failure"."""

    path: str
    step: Part
    gets: str


def steps_of(part: Part, path: str = "", gets: str = "arguments") -> Iterator[Placed]:
    """Yield every step of a canvas, its links and errbacks included."""
    for at, member in enumerate(part.get("chain", ())):
        yield from steps_of(member, path_to(path, "chain", at), "result" if at else gets)
    for at, member in enumerate(part.get("group", ())):
        yield from steps_of(member, path_to(path, "group", at), gets)
    if "task" in part:
        yield Placed(path, part, gets)
    for field, given in zip(FOLLOWERS, ("result", "failure"), strict=True):
        for at, follower in enumerate(part.get(field, ())):
            yield from steps_of(follower, path_to(path, field, at), given)


def tasks_of(call: Call) -> set[str]:
    """Return the tasks that a job or a run is defined to execute."""
    if call.task == WORKFLOW_TASK and call.workflow:
        return {placed.step["task"] for placed in steps_of(call.workflow)}
    return {call.task}


def limits_of(call: Call) -> list[Limit]:
    """Return the limits that a job names, with those of its steps."""
    named = (limit for placed in steps_of(call.workflow or {}) for limit in placed.step.get("limits", ()))
    return [*call.limits, *map(Limit.model_validate, {repr(limit): limit for limit in named}.values())]


def refuse_paths(canvas: Part) -> None:
    """Refuse an HTTP step that gives no whole URL. Raises CanvasError."""
    for path, step, _ in steps_of(canvas):
        if step["task"] == HTTP_TASK and step["kwargs"]["url"].startswith("/"):
            raise CanvasError(path, "http: url: only a project's job can give just a path")


def map_steps(part: Part, change: Callable[[Part], Part], path: str = "") -> Part:
    """Return the canvas with each step changed. A ValueError of `change` gets the step's path."""
    try:
        changed = dict(change(part) if "task" in part else part)
    except ValueError as error:
        raise CanvasError(path, str(error)) from None
    for field in part.keys() & {*COMPOUNDS, *FOLLOWERS}:
        changed[field] = [
            map_steps(each, change, path_to(path, field, at)) for at, each in enumerate(part[field])
        ]
    return changed


def with_first_argument(call_json: str, argument_json: str) -> str:
    """Put JSON text before a call's own arguments, without reading that text: it may be large."""
    call = codec.decode(call_json)
    own = codec.encode(call.pop("args", []))[1:-1]
    return f'{{"args":[{argument_json}{own and ","}{own}],{codec.encode(call)[1:]}'
