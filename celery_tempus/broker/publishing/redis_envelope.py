"""Repeats what kombu wraps around a message for Redis, for further messages with the same options."""

from __future__ import annotations

import itertools
import json
from binascii import b2a_base64
from collections.abc import Mapping, Sequence
from typing import Any

from kombu.utils.json import JSONEncoder

from celery_tempus.broker import sealing
from celery_tempus.model.text import new_uuid

Command = tuple[Any, ...]

_OWN = {"headers": None, "correlation_id": None}  # the options in which the messages differ
# Celery's headers that are mostly the same. Writing JSON is most of the time that a message takes.
_SHARED = (
    *("lang", "shadow", "eta", "expires", "group", "group_index", "retries", "timelimit", "parent_id"),
    *("origin", "ignore_result", "replaced_task_nesting", "stamped_headers", "stamps", "celery_beat_task"),
)
_encoder = JSONEncoder()


def _opened(fields: Mapping[str, Any], *without: str) -> str:
    """Write a JSON object that further fields are to follow in."""
    written = (
        f"{json.dumps(name)}: {json.dumps(value)}, " for name, value in fields.items() if name not in without
    )
    return "{" + "".join(written)


class RedisEnvelope:
    """The commands with which kombu has put a message on a queue."""

    def __init__(self, options: Mapping[str, Any], commands: Sequence[Command], message: Any) -> None:
        self._options = {**options, **_OWN}
        (_, self._list, _), *self._following = commands
        headers, properties = message["headers"], message["properties"]
        self._shared = {name: headers[name] for name in _SHARED if name in headers}
        self._headers = _opened(self._shared)
        self._properties = _opened(properties, "correlation_id", "delivery_tag")
        self._message = _opened(message, "body", "headers", "properties")
        self._tag, self._numbers = new_uuid()[:-12], itertools.count()

    @classmethod
    def of(cls, options: Mapping[str, Any], commands: Sequence[Command]) -> RedisEnvelope | None:
        """None unless kombu has only pushed the message on one list, and added nothing to its headers."""
        pushes = [command[0] == "lpush" for command in commands]
        if options.get("exchange") or options.get("compression") or pushes[:1] != [True] or any(pushes[1:]):
            return None
        message = json.loads(commands[0][2])
        is_usual = (
            message["properties"].get("body_encoding") == "base64"
            and message["properties"].get("correlation_id") == options.get("correlation_id", "")
            and message["headers"].keys() == options["headers"].keys()
        )
        return cls(options, commands, message) if is_usual else None

    def commands_for(self, body: Any, options: Mapping[str, Any]) -> list[Command] | None:
        """Return the commands for another message, or None if its options differ."""
        if {**options, **_OWN} != self._options or "correlation_id" not in options:
            return None
        content = b2a_base64(sealing.serialize(body, options).body, newline=False).decode()
        task_id = _encoder.encode(options["correlation_id"])
        message = (
            f'{self._message}"body": "{content}", "headers": {self._encoded(options["headers"])}, '
            f'"properties": {self._properties}"correlation_id": {task_id}, '
            f'"delivery_tag": "{self._tag}{next(self._numbers):012x}"}}}}'
        )
        return [("lpush", self._list, message), *self._following]

    def _encoded(self, headers: Mapping[str, Any]) -> str:
        shared = self._shared
        own = shared.items() <= headers.items() and {
            name: headers[name] for name in headers if name not in shared
        }
        text: str = self._headers + _encoder.encode(own)[1:] if own else _encoder.encode(headers)
        return text
