"""How a run's row holds arguments that JSON would change: as a message body in the task's own serializer.

The row's `args`, `kwargs` and signatures are then only a likeness, for people to read. Nothing is
deserialized here unless the app's `accept_content` allows it.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from celery import Celery
from celery.utils.functional import maybe_list
from celery.utils.saferepr import saferepr
from kombu import serialization
from kombu.exceptions import ContentDisallowed, DecodeError, EncodeError, SerializerNotInstalled
from kombu.utils import json as kombu_json

from celery_tempus.model import codec
from celery_tempus.model.call import RunCall, SerializedBody, encode_call
from celery_tempus.model.text import describe_error

Arguments = tuple[list[Any], dict[str, Any], dict[str, Any]]  # args, kwargs and options

# The options that travel in a message's body, each with its name there.
_IN_THE_BODY = {"link": "callbacks", "link_error": "errbacks", "chain": "chain", "chord": "chord"}
_SCALARS = (str, int, float, bool, type(None))
_DEEPEST_SHOWN = 20
_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=>)")


def serializer_of(app: Celery, task: str, options: Mapping[str, Any]) -> str:
    """Return the name of the serializer with which `.delay()` would send this call."""
    known = app.tasks.get(task)
    return str(options.get("serializer") or getattr(known, "serializer", None) or app.conf.task_serializer)


def encode_run_call(data: Mapping[str, Any], serializer: str, *, is_limited: bool = True) -> str:
    """Encode a run's call so that its task gets what `.delay()` would deliver. Raises ValueError.

    `data` has a call's fields, with the real arguments. `is_limited=False` lifts the limit on their size.
    """
    data = {field: value for field, value in data.items() if field != "serialized"}
    args, kwargs, options = data.get("args", ()), data.get("kwargs", {}), data.get("options", {})
    signatures = {name: options[name] for name in _IN_THE_BODY.keys() & options.keys()}
    encode = encode_call if is_limited else codec.encode
    refusal = None
    if serializer == "json" or _is_plain([list(args), kwargs, signatures]):
        try:
            return encode(data)
        except ValueError as error:
            if is_limited and serializer == "json" and _has_types_of_kombus_json(data):
                raise
            refusal = error  # an app may have registered a "json" of its own, which takes more
    try:
        body = _serialized(args, kwargs, signatures, serializer)
    except (EncodeError, SerializerNotInstalled) as error:
        cause = describe_error(error.__cause__ or error)
        raise refusal or ValueError(f"the arguments cannot be serialized as {serializer} ({cause})") from None
    if is_limited and (size := len(body.base64) * 3 // 4) > codec.MAX_ARGUMENT_BYTES:
        raise refusal or ValueError(f"the arguments take {size:,} bytes as {serializer}; the limit is 1 MiB")
    shown = {"args": [_likeness(each) for each in args], "kwargs": _likeness(kwargs)}
    options = {**options, **_likeness(signatures)}
    return encode({**data, **shown, "options": options, "serialized": body.model_dump()})


def real_arguments(app: Celery, call: RunCall) -> Arguments | None:
    """Return a call's args, kwargs and options as they were given. None if this process cannot read them.

    Arguments that were put in front of `call.args` since it was encoded, as a chain does, stay in front.
    """
    if (body := call.serialized) is None:
        return call.args, call.kwargs, call.options
    accepted = serialization.prepare_accept_content(app.conf.accept_content or ())
    try:
        args, kwargs, embedded = serialization.loads(
            base64.b64decode(body.base64), body.content_type, body.content_encoding, accept=accepted
        )
    except (ContentDisallowed, DecodeError):  # it may lack a class that the worker has
        return None
    signatures = {name: embedded[field] for name, field in _IN_THE_BODY.items() if name in call.options}
    in_front = call.args[: len(call.args) - body.positional]
    return [*in_front, *args], kwargs, {**call.options, **signatures}


def _serialized(args: Any, kwargs: Any, signatures: Mapping[str, Any], serializer: str) -> SerializedBody:
    embedded = {field: signatures.get(name) for name, field in _IN_THE_BODY.items()}
    embedded.update({field: maybe_list(embedded[field]) for field in ("callbacks", "errbacks")})
    content_type, encoding, body = serialization.dumps((tuple(args), kwargs, embedded), serializer)
    return SerializedBody(
        content_type=content_type,
        content_encoding=encoding,
        positional=len(args),
        base64=base64.b64encode(body.encode(encoding) if isinstance(body, str) else body).decode(),
    )


def _has_types_of_kombus_json(value: Any) -> bool:
    try:
        kombu_json.dumps(value)
    except Exception:
        return False
    return True


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether the value has only the types that JSON gives back."""
    if depth > codec.MAX_DEPTH:
        return False
    if type(value) is dict:
        return all(
            type(key) is str and key != "__type__" and _is_plain(item, depth + 1)
            for key, item in value.items()
        )
    if type(value) is list:
        return all(_is_plain(item, depth + 1) for item in value)
    return type(value) in _SCALARS


def _likeness(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Return the nearest that JSON has to a value. Mappings stay mappings, so their secrets get masked."""
    if type(value) in _SCALARS:
        return value
    if id(value) in within or len(within) > _DEEPEST_SHOWN:
        return "..."
    within = (*within, id(value))
    if isinstance(value, tuple) and hasattr(value, "_asdict"):  # a named tuple's names say what is secret
        value = value._asdict()
    if isinstance(value, Mapping):
        shown = {str(key): _likeness(item, within) for key, item in value.items()}
        return {"__type__ " if key == "__type__" else key: item for key, item in shown.items()}
    if isinstance(value, (list, tuple)) and len(value) == 2 and isinstance(value[0], bytes):
        value = value[0][:200].decode("ascii", "backslashreplace"), value[1]  # it may be a header's name
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_likeness(item, within) for item in value]
    if not isinstance(value, bytes):
        with suppress(ValueError):
            return codec.decode(codec.encode(value))
    return _ADDRESS.sub("", saferepr(value, maxlen=200))
