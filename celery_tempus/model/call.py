"""The half of a job that says what to run. Each run keeps its own copy."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from celery_tempus.model import codec
from celery_tempus.model.fields import Count, Model, Name, PositiveDuration, explain, listed, one_or_list
from celery_tempus.model.limit import Limits
from celery_tempus.model.link import Link
from celery_tempus.model.retry import Retry
from celery_tempus.schedules import get_zone, parse_duration, parse_instant, to_utc

Overlap = Literal["skip", "queue", "replace", "allow"]

# An option of a run whose job lives in code: its row has the arguments, so they are not evaluated again.
EVALUATED = "tempus_evaluated"
# An option of a run whose row holds what its task's own `apply_async` made, so that is not called again.
APPLIED = "tempus_applied"
# An option of a call that waits as a row: the `eta` that it was given, or True for a `countdown`.
ETA = "tempus_eta"
# An option of a call whose `args` were a list. `.delay()` and signatures give a tuple.
LISTED = "tempus_listed"
OUR_OPTIONS = (EVALUATED, APPLIED, ETA, LISTED)
# An option of a workflow's errback: the failure that it is about.
FAILURE = "tempus_failure"
WORKFLOW_TASK = "tempus.workflow"  # stands in a workflow's `task`; no worker ever gets it
ROUTING = ("queue", "exchange", "routing_key")  # the options that say where a message goes

_LONGEST_SHARED = 1000
_MOST_SHARED = 2000
_shared: dict[str, RunCall] = {}


def _links(value: Any) -> Any:
    if any(isinstance(link, dict) and link.get("on", "") is None for link in listed(value)):
        raise ValueError("`on` is empty; write success, failure, timeout or always")
    return [{"job": link} if isinstance(link, str) else link for link in listed(value)]


def _ordered(value: Any) -> Any:
    if not isinstance(value, (list, tuple)):
        raise ValueError(f"must be a list, not {type(value).__name__}")
    return value


class Call(Model):
    """A task with its arguments and options, and the rules for overlap, retries and what follows."""

    task: Name
    args: Annotated[list[Any], BeforeValidator(_ordered)] = Field(default_factory=list)
    kwargs: dict[str, Any] = Field(default_factory=dict)
    queue: Name | None = None
    priority: int | None = Field(default=None, ge=0, le=255)
    expires: PositiveDuration | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    overlap: Overlap = "skip"
    limits: Limits = ()
    retry: Retry | None = None
    timeout: PositiveDuration | None = None
    max_failures: Count | None = None
    logs: bool = False
    then: Annotated[tuple[Link, ...], Field(max_length=1000), one_or_list(_links, Name | Link)] = ()
    workflow: dict[str, Any] | None = None  # a canvas that `model.canvas` has checked

    def expiry(self, due: datetime) -> datetime | None:
        """Return the time at which a run that is due at `due` expires, if it does."""
        expires = self.expires or self.options.get("expires")
        if expires is None:
            return None
        if isinstance(expires, (int, float)):
            expires = timedelta(seconds=expires)
        if isinstance(expires, timedelta):
            return due + expires
        return _in_utc(expires)

    def check_savable(self) -> None:
        """Refuse the options that planning or a worker's main process would fail on."""
        for option in ("countdown", "expires", "time_limit", "soft_time_limit"):
            value = self.options.get(option)
            try:
                if isinstance(value, (int, float)):
                    parse_duration(abs(value))  # Celery takes a negative one too
                elif value is not None and option == "expires":
                    _in_utc(value)
                elif value is not None:
                    raise ValueError("must be a number of seconds")
            except ValueError as error:
                raise ValueError(f"options: {option}: {error}") from None


class SerializedBody(Model):
    """A message's body, as the task's serializer made it."""

    content_type: str
    content_encoding: str
    positional: int  # how many `args` it has
    base64: str


class RunCall(Call):
    """A run's call. With `serialized`, which no job can have, `model.bodies` gives the real arguments."""

    serialized: SerializedBody | None = None


def bare_call(task: str, queue: str | None = None) -> Call:
    """Return a call without arguments, unchecked."""
    # Pydantic would inspect each default's factory anew, which takes longer than storing a run.
    return Call.model_construct(task=task, queue=queue, args=[], kwargs={}, options={})


def _in_utc(moment: Any) -> datetime:
    return to_utc(parse_instant(moment), get_zone("UTC"))


def encode_call(data: dict[str, Any]) -> str:
    """Encode a call's fields as JSON. Raises ValueError, naming the field, if they cannot be stored."""
    if canvas := data.get("workflow"):  # which has limits of its own
        rest = encode_call({field: value for field, value in data.items() if field != "workflow"})
        return f'{rest[:-1]},"workflow":{codec.encode_nested(canvas)}}}'
    try:
        text = codec.encode(data)
    except ValueError as error:
        raise ValueError(f"{_unstorable_field(data)}: {error}") from None
    if len(text) > codec.MAX_ARGUMENT_BYTES:
        size = len(codec.encode([data.get(field) for field in ("args", "kwargs", "options")]))
        if size > codec.MAX_ARGUMENT_BYTES:
            raise ValueError(f"the arguments take {size:,} bytes as JSON; the limit is 1 MiB")
    return text


def _unstorable_field(data: dict[str, Any]) -> str:
    for field, value in data.items():
        try:
            codec.encode([value])
        except ValueError:
            return field
    return "arguments"


def decode_call(text: str) -> RunCall:
    try:
        return RunCall.model_validate(codec.decode(text))
    except ValueError as error:
        raise ValueError(f"its stored task and arguments cannot be used: {explain(error)}") from None


def call_of(row: Any) -> RunCall:
    """Decode the call of a run's or a job's row. A damaged one gives just its task."""
    try:
        return decode_call(row.call_json)
    except ValueError:
        return RunCall.model_construct(task=row.task)


def open_call(text: str) -> tuple[RunCall, list[Any], dict[str, Any], dict[str, Any]]:
    """Decode a call quickly. Returns it without its arguments, then `args`, `kwargs` and `options`.

    Jobs mostly differ only in their arguments, so the rest is validated once and shared. Never change it.
    """
    try:
        data = codec.decode(text)
        args, kwargs = data.pop("args", []), data.pop("kwargs", {})
        is_usual = (
            type(args) is list and type(kwargs) is dict and not data.keys() & {"serialized", "workflow"}
        )
        if is_usual and len(rest := repr(data)) <= _LONGEST_SHARED:
            if rest not in _shared:
                if len(_shared) >= _MOST_SHARED:
                    _shared.clear()
                _shared[rest] = decode_call(codec.encode(data))
            return _shared[rest], args, kwargs, data.get("options", {})
    except (ValueError, AttributeError, TypeError, KeyError):
        pass
    call = decode_call(text)
    return call, call.args, call.kwargs, call.options
