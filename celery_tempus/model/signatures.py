"""Turns Celery's signatures into a canvas as data, reading them as Celery does when it runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, cast

from celery.canvas import Signature, chunks, maybe_signature

from celery_tempus.celery_hooks.tasks import dump_pydantic_arguments, task_of
from celery_tempus.model.canvas import (
    CALL_FIELDS_OF_STEPS,
    FOLLOWERS,
    MOST_STEPS,
    TOO_MANY_LEVELS,
    TOO_MANY_STEPS,
    WIRING,
    CanvasError,
    Checked,
    Part,
    checked,
    steps_of,
)
from celery_tempus.model.fields import listed

# These say how to publish, which is beat's business if the run has to wait.
NOT_STORED = (
    *("producer", "publisher", "connection", "router", "result_cls", "add_to_parent", "task_type"),
    *("retry_policy", "event_dispatcher", "declare"),
)
_DROPPED = {*NOT_STORED, *WIRING, "use_link"}
_SET_AS_FIELDS = set(CALL_FIELDS_OF_STEPS) - {"task", "args", "kwargs", "options", "expires"}
_POLICIES = ("retry", "timeout", "logs", "limits")  # on a chain or a group, these are for all its steps
_DELAYS = ("countdown", "eta")


def is_canvas(value: Any) -> bool:
    """Whether it is a chain, a group or the like, as a signature or as data."""
    if isinstance(value, Signature):
        return bool(_kind(value))
    return isinstance(value, Mapping) and ("chain" in value or "group" in value)


def _kind(signature: Signature) -> str | None:
    """Return "chain", "group", "chord" or "chunks". Celery gives the last no `subtask_type`."""
    is_chunks = signature.task == "celery.chunks" and signature.kwargs.keys() == {"task", "it", "n"}
    return "chunks" if is_chunks else signature.get("subtask_type")


def read_canvas(value: Any, *, is_replacement: bool = False) -> Checked:
    """Validate a canvas that is given as signatures or as data. Raises CanvasError."""
    if not isinstance(value, Signature):
        return checked(value)
    try:
        part = as_data(value)
    except RecursionError:
        raise CanvasError("", TOO_MANY_LEVELS) from None
    members = part.get("group", ())
    # Celery gives a lone member's list as it is, unless a chord gathers it, as for `replace`.
    if len(members) == 1 and len(part) == 1 and _ends_in_group(members[0]) and not is_replacement:
        part = members[0]
    return checked(part)


def has_task_ids(given: Any) -> bool:
    """Whether a signature, or a part of it, was frozen or given a `task_id`."""
    if not isinstance(given, Mapping) or "task" not in given:
        return False
    signature: Any = maybe_signature(given)
    parts = [part for field in FOLLOWERS for part in listed(signature.options.get(field))]
    if signature.get("subtask_type") in ("chain", "group", "chord"):
        tasks = signature.tasks
        parts += [*([tasks] if isinstance(tasks, Signature) else tasks), signature.kwargs.get("body")]
    return bool(signature.options.get("task_id")) or any(map(has_task_ids, parts))


def _ends_in_group(part: Part) -> bool:
    return "group" in part or bool(part.get("chain") and _ends_in_group(part["chain"][-1]))


def as_data(given: Any) -> Part:
    """Convert a signature, without checking it."""
    if not isinstance(given, Mapping) or "task" not in given:
        return cast(Part, given)  # data already, or for `checked` to refuse
    signature: Any = maybe_signature(given)
    kind = _kind(signature)
    options = {name: value for name, value in signature.options.items() if value is not None}
    own = {name: value for name, value in options.items() if name not in _DROPPED}
    policies = {name: own.pop(name) for name in _POLICIES if kind and _is_field(name, own.get(name))}
    if kind == "chain":
        part = _for_first_steps(_chain(signature.tasks), _setter(signature, own))
    elif kind == "group":
        part = _for_first_steps(_group(signature.tasks), _setter(signature, own))
    elif kind == "chunks":
        members = chunks(**signature.kwargs, app=signature.app).group().tasks
        routed = {"route_name": signature.kwargs["task"]["task"], **own}  # like the task that they call
        part = _for_first_steps(_group(members), lambda step: _with_options(step, routed))
    elif kind == "chord":
        part = _chord(signature, own)
    else:
        part = _with_options(_step(signature), own)
    for placed in steps_of(part) if policies else ():
        limits = [*listed(placed.step.get("limits")), *listed(policies.get("limits"))]
        placed.step.update({**policies, **placed.step, "limits": limits})
    for field in FOLLOWERS:
        if options.get(field):
            part = {**part, field: [*part.get(field, ()), *map(as_data, listed(options[field]))]}
    return part


def _step(signature: Any) -> Part:
    args, kwargs = dump_pydantic_arguments(task_of(signature), signature.args or (), signature.kwargs or {})
    if signature.task in ("celery.map", "celery.starmap") and "it" in kwargs:
        kwargs = {**kwargs, "it": list(kwargs["it"])}
    return {"task": signature.task, "args": args, "kwargs": kwargs, "immutable": bool(signature.immutable)}


def _is_field(option: str, value: Any) -> bool:
    """Whether an option of `.set()` is a step's field. `retry=True` is an option of Celery's own."""
    return (
        option in _SET_AS_FIELDS and value is not None and not (option == "retry" and isinstance(value, bool))
    )


def _with_options(step: Part, options: Mapping[str, Any]) -> Part:
    for name, value in options.items():
        if _is_field(name, value):
            step[name] = getattr(value, "name", value) if name == "queue" else value
        else:
            step.setdefault("options", {})[name] = (
                getattr(value, "name", value) if name == "exchange" else value
            )
    return step


def _members(signatures: Iterable[Any]) -> list[Part]:
    given = list(islice(signatures, MOST_STEPS + 1))  # a generator may never end
    if len(given) > MOST_STEPS:
        raise CanvasError("", TOO_MANY_STEPS)
    return [part for part in map(as_data, given) if part != {"chain": []}]


def _group(signatures: Iterable[Any]) -> Part:
    return {"group": _members(signatures)}


def _chain(signatures: Iterable[Any]) -> Part:
    """In a chain, Celery takes a group of one for its member, and passes over an empty one."""
    members = _members(signatures)
    members = [
        part["group"][0] if _is_bare(part, "group") and len(part["group"]) == 1 else part for part in members
    ]
    return _joined([part for part in members if part != {"group": []}] or members[:1])


def _joined(members: Iterable[Part]) -> Part:
    return {
        "chain": [each for part in members for each in (part["chain"] if _is_bare(part, "chain") else [part])]
    }


def _is_bare(part: Any, kind: str) -> bool:
    return isinstance(part, dict) and part.keys() == {kind}


def _chord(signature: Any, options: Mapping[str, Any]) -> Part:
    tasks = signature.tasks
    header = as_data(tasks) if isinstance(tasks, Signature) else _group(tasks)
    header = _for_first_steps(header, _setter(signature, options, signature.kwargs.get("kwargs")))
    if signature.body is None:
        raise CanvasError("", "a chord needs a body")
    for_body = {name: value for name, value in options.items() if name not in _DELAYS}
    return _joined(
        [header, _for_first_steps(as_data(signature.body), lambda step: _with_options(step, for_body))]
    )


def _setter(signature: Any, options: Mapping[str, Any], kwargs: Any = None) -> Callable[[Part], object]:
    """Return a function that gives a step the options and arguments of the chain or group that it starts."""
    is_immutable = bool(signature.immutable)

    def give(step: Part) -> None:
        _with_options(step, options)
        if not step.get("immutable"):
            step["args"] = [*signature.args, *step.get("args", ())]
            step["kwargs"] = {**step.get("kwargs", {}), **(kwargs or {})}
            step["immutable"] = is_immutable

    return give if options or signature.args or kwargs or is_immutable else lambda step: None


def _for_first_steps(part: Part, change: Callable[[Part], object]) -> Part:
    if isinstance(part, dict) and "task" in part:
        change(part)
    elif isinstance(part, dict):
        for member in (*part.get("chain", ())[:1], *part.get("group", ())):
            _for_first_steps(member, change)
    return part
