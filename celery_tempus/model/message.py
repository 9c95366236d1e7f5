"""A Celery task message, read back as a call that a row can hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from celery.app.task import Context as Request

from celery_tempus.model import codec
from celery_tempus.model.bodies import encode_run_call
from celery_tempus.model.call import APPLIED

# The fields of a message that its later attempts need, each with its name as an option of `apply_async`.
_OPTIONS = {
    "callbacks": "link",
    "errbacks": "link_error",
    "chain": "chain",
    "chord": "chord",
    "group": "group_id",
    "group_index": "group_index",
    "root_id": "root_id",
    "parent_id": "parent_id",
    "shadow": "shadow",
}


class TaskMessage(NamedTuple):
    """The task, arguments and `apply_async` options that a message stands for."""

    task: str
    args: list[Any]
    kwargs: dict[str, Any]
    options: dict[str, Any]
    serializer: str

    @classmethod
    def read(cls, body: Any, headers: Mapping[str, Any], serializer: str) -> TaskMessage:
        """`body` is not serialized. It may be of either of Celery's protocols."""
        if isinstance(body, Mapping):
            args, kwargs, fields = body.get("args"), body.get("kwargs"), {**headers, **body}
        else:
            args, kwargs, fields = body[0], body[1], {**headers, **(body[2] or {})}
        options = {option: fields.get(field) for field, option in _OPTIONS.items()}
        options["time_limit"], options["soft_time_limit"] = fields.get("timelimit") or (None, None)
        options["headers"] = {
            name: _storable(value) for name, value in custom_headers(headers).items()
        } or None
        options = {name: value for name, value in options.items() if value is not None}
        return cls(fields["task"], list(args or ()), dict(kwargs or {}), options, serializer)

    def as_call_json(self, policies: Mapping[str, Any], queue: str | None) -> str:
        """Encode the call that repeats this message under another call's policies."""
        options = {**self.options, APPLIED: True}
        if self.serializer != "json":
            options["serializer"] = self.serializer
        call = {"task": self.task, "args": self.args, "kwargs": self.kwargs, "options": options}
        return encode_run_call({**policies, **call, "queue": queue}, self.serializer, is_limited=False)


def _storable(header: Any) -> Any:
    """AMQP has a few types for headers that JSON lacks."""
    try:
        codec.encode(header)
    except ValueError:
        return str(header)
    return header


def custom_headers(headers: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not Celery's own."""
    # Given a header named "headers", Celery would return only that.
    return dict(Request({**headers, "headers": None}).headers or {})
