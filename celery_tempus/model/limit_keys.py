"""Works out, from a run's arguments, which allowance of each limit it draws on."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from celery_tempus.model import codec
from celery_tempus.model.fields import did_you_mean, listed
from celery_tempus.model.fingerprint import fingerprint
from celery_tempus.model.limit import Limit
from celery_tempus.model.text import digest

_REST = "**"  # stands for a parameter that takes any keyword


class RunLimit(NamedTuple):
    """One limit of one run. Runs with the same `key` share an allowance; without `per` it is the name."""

    name: str
    key: str
    # These count only where nobody has declared the limit to the store.
    concurrency: int | None = None
    rate: str | None = None

    @property
    def is_whole(self) -> bool:
        return self.key == self.name


def encode_limits(limits: Iterable[RunLimit]) -> str:
    return json.dumps(sorted(limits, key=lambda limit: limit.key), separators=(",", ":"))


@lru_cache(maxsize=1024)
def decode_limits(text: str) -> tuple[RunLimit, ...]:
    return tuple(RunLimit(*fields) for fields in json.loads(text))


class TaskLimits(NamedTuple):
    """What a process that lacks a task's code must know to limit its runs, as JSON."""

    limits_json: str | None = None
    parameters_json: str | None = None  # each one's name, position and default

    @classmethod
    def of(cls, task: Any) -> TaskLimits:
        if task is None:
            return NO_TASK
        limits = [limit.to_data() for limit in limits_on(task)]
        return cls(json.dumps(limits) if limits else None, _parameters_json(task.run))

    @property
    def limits(self) -> tuple[Limit, ...]:
        return _decode(self.limits_json) if self.limits_json else ()

    def of_call(self, own: Sequence[Limit], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[RunLimit]:
        """Return the limits of a call of the task: the task's, and the call's `own`."""
        found = {}
        for limit in (*own, *self.limits):
            values = [self._value(name, args, kwargs) for name in limit.per]
            key = digest(json.dumps([limit.name, values])) if values else limit.name
            found[key] = RunLimit(limit.name, key, limit.concurrency, limit.rate)
        return list(found.values())

    def _value(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
        if name in kwargs:
            return _fingerprint(kwargs[name])
        if self.parameters_json is None:
            return _fingerprint([args])  # a guess, which the claim of a worker with the code corrects
        position, default = json.loads(self.parameters_json).get(name, (None, None))
        return _fingerprint(args[position]) if position is not None and position < len(args) else default


NO_TASK = TaskLimits()


@lru_cache(maxsize=1024)
def _decode(text: str) -> tuple[Limit, ...]:
    return tuple(map(Limit.model_validate, json.loads(text)))


def limits_on(task: Any) -> list[Limit]:
    """Return a task's limits. A task may well have an attribute `limits` that means something else."""
    return [item for item in listed(getattr(task, "limits", None)) if isinstance(item, Limit)]


def _fingerprint(value: Any) -> str:
    """Digest a value as it is after JSON, so that the caller and the worker agree."""
    with suppress(Exception):
        return digest(json.dumps(codec.as_json(value), sort_keys=True))
    with suppress(Exception):
        return digest(json.dumps(fingerprint(value)))
    return digest(type(value).__qualname__)  # they share an allowance, rather than have none


def _parameters(function: Any) -> dict[str, tuple[int | None, str | None]]:
    found: dict[str, tuple[int | None, str | None]] = {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            found[_REST] = None, None
        elif each.kind is not each.VAR_POSITIONAL:
            default = None if each.default is each.empty else _fingerprint(each.default)
            found[each.name] = None if each.kind is each.KEYWORD_ONLY else position, default
    return found


def _parameters_json(function: Any) -> str | None:
    try:
        return json.dumps(_parameters(function))
    except (TypeError, ValueError):  # it has no signature
        return None


def per_error(task: Any, limits: Iterable[Limit], kwargs: Mapping[str, Any] | None = None) -> str | None:
    """Say which `per` names no argument of the task or, given its `kwargs`, of one call of it."""
    named = [(limit.name, name) for limit in limits for name in limit.per]
    if not named or task is None or (text := _parameters_json(task.run)) is None:
        return None
    known = json.loads(text)
    for limit, name in named:
        if name not in known and not (_REST in known and (kwargs is None or name in kwargs)):
            hint = did_you_mean(name, [*known, *(kwargs or ())])
            return f"`per` of the limit {limit!r} names {name!r}, which is no argument of {task.name}{hint}"
    return None


def limits_of_call(
    task: Any, own: Sequence[Limit], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> str | None:
    """Return what a call's row says of its limits, if it has any and its task is known. Raises ValueError."""
    if task is None or not (own or getattr(task, "limits", None)):
        return None
    if problem := call_error(task, own, kwargs):
        raise ValueError(f"limits: {problem}")
    limits = TaskLimits.of(task).of_call(own, args, kwargs)
    return encode_limits(limits) if limits else None


def call_error(task: Any, limits: Sequence[Limit], kwargs: Mapping[str, Any]) -> str | None:
    """Say what is wrong with the limits of a job or of one call of this task."""
    for own in limits_on(task):
        if any(limit.name == own.name and limit.terms != own.terms for limit in limits):
            return f"the task {task.name} declares the limit {own.name!r} differently ({own})"
    return per_error(task, limits, kwargs)


def declaration_error(task: Any) -> str | None:
    """Say what is wrong with a task's `limits`."""
    given, limits = listed(getattr(task, "limits", None)), limits_on(task)
    is_meant = limits or any(isinstance(item, Mapping) and "name" in item for item in given)
    if is_meant and len(limits) < len(given):
        return "limits takes a list of celery_tempus.Limit"
    if len({limit.name for limit in limits}) < len(limits):
        return "limits names one limit twice"
    return per_error(task, limits)
