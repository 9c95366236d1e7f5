"""Checks the items of `submit_many`. Most differ only in arguments and time; the rest is checked once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from celery.canvas import Signature

from celery_tempus.api import submitting
from celery_tempus.celery_hooks.tasks import argument_check, takes_pydantic_models
from celery_tempus.context import Context
from celery_tempus.engine.runs.one_shots import OneShot, Submission
from celery_tempus.model.bodies import serializer_of
from celery_tempus.model.call import encode_call

_MOST_REMEMBERED = 1000
_SCALARS = {str, int, float, bool, type(None)}
_TEXT = {str}


class _Checked(NamedTuple):
    """An item that `submitting.prepare` has accepted."""

    shot: OneShot
    check_arguments: Callable[..., object] | None
    after_the_arguments: dict[str, Any]  # in the call's data


class SimilarItems:
    """Does what `submitting.prepare` does, and leaves to that whatever is unusual or wrong."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._checked: dict[Any, _Checked | None] = {}

    def prepare(
        self,
        new_id: str,
        signature: Any,
        at: Any = None,
        after: Any = None,
        key: Any = None,
        max_wait: Any = None,
    ) -> tuple[Submission, str | None]:
        has_time = at is not None or after is not None
        shape = _shape(signature, has_time)
        if (checked := self._checked.get(shape)) and (call_json := _call_json(checked, signature)):
            when = submitting.parse_when(self._context, at, after) if has_time else checked.shot.when
            assert when is not None
            name, longest = submitting.name_of_key(key), submitting.longest_wait(max_wait, key)
            return Submission(checked.shot, new_id, call_json, when, name, longest), None
        prepared = submitting.prepare(self._context, new_id, signature, at, after, key, max_wait)
        if shape and shape not in self._checked and len(self._checked) < _MOST_REMEMBERED:
            self._checked[shape] = self._to_repeat(prepared[0].like, signature)
        return prepared

    def _to_repeat(self, shot: OneShot, signature: Signature) -> _Checked | None:
        """None if anything but the call's text depends on the arguments or the time."""
        app, call = self._context.app, shot.call
        task = app.tasks.get(call.task)
        if (
            shot.limits_json
            or "expires" in call.options
            or (task is not None and takes_pydantic_models(task))
        ):
            return None
        rest = {
            name: value for name, value in call.to_data().items() if name not in ("task", "args", "kwargs")
        }
        checked = _Checked(shot, argument_check(task), rest)
        is_json = serializer_of(app, call.task, call.options) == "json"
        return checked if is_json and _call_json(checked, signature) == shot.call_json else None


def _shape(signature: Any, has_time: bool) -> Any:
    """Return all that counts of a single task's signature, apart from its arguments. None for any other."""
    if type(signature) is not Signature or signature.get("subtask_type"):
        return None
    name, options = signature["task"], signature["options"]
    if type(name) is not str or name == "celery.chunks":
        return None
    if options and ("task_id" in options or not _SCALARS.issuperset(map(type, options.values()))):
        return None
    return name, has_time, repr(options) if options else ""


def _call_json(checked: _Checked, signature: Signature) -> str | None:
    args, kwargs = signature["args"], signature["kwargs"]
    if type(args) is not tuple or type(kwargs) is not dict or not _TEXT.issuperset(map(type, kwargs)):
        return None
    data: dict[str, Any] = {"task": signature["task"]}
    if args:
        data["args"] = args
    if kwargs:
        data["kwargs"] = kwargs
    try:
        if checked.check_arguments:
            checked.check_arguments(*args, **kwargs)
        return encode_call(data | checked.after_the_arguments)
    except (TypeError, ValueError):
        return None
