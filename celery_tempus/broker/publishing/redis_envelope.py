"""Repeats what kombu wraps around a message for Redis, for further messages with the same options."""

from __future__ import annotations

import itertools
import json
import time
from binascii import b2a_base64
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

from kombu.utils.json import JSONEncoder

from celery_tempus.broker import sealing
from celery_tempus.model.text import new_uuid

Command = tuple[Any, ...]

_KEPT_FOR = 1.0
_OWN = {"headers": None, "correlation_id": None, "reply_to": None}  # the options in which the messages differ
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
        self._properties = _opened(properties, "correlation_id", "reply_to", "delivery_tag")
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
        task_id, reply_to = options.get("correlation_id"), options.get("reply_to")
        if {**options, **_OWN} != self._options or type(task_id) is not str or type(reply_to) is not str:
            return None
        content = b2a_base64(sealing.serialize(body, options).body, newline=False).decode()
        message = (
            f'{self._message}"body": "{content}", "headers": {self._encoded(options["headers"])}, '
            f'"properties": {self._properties}"correlation_id": {_quoted(task_id)}, '
            f'"reply_to": {_quoted(reply_to)}, '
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


class RecentEnvelopes:
    """The envelopes of what one producer has published within the last second."""

    def __init__(self) -> None:
        self._by_route: dict[Any, Callable[[], RedisEnvelope | None]] = {}
        self._forget_at = float("-inf")

    def commands_for(self, body: Any, options: Mapping[str, Any]) -> list[Command] | None:
        if time.monotonic() > self._forget_at:
            self._by_route, self._forget_at = {}, time.monotonic() + _KEPT_FOR
        envelope = (known := self._by_route.get(_route(options))) and known()
        return envelope.commands_for(body, options) if envelope else None

    def note(self, options: Mapping[str, Any], commands: Sequence[Command]) -> None:
        """Keep what kombu has made. It is read only if a second message follows."""
        if (route := _route(options)) not in self._by_route:
            self._by_route[route] = cache(lambda: RedisEnvelope.of(options, commands))


def _route(options: Mapping[str, Any]) -> Any:
    """Return the options in which a producer's messages mostly differ, if they do."""
    return options.get("routing_key"), options.get("content_type"), str(options.get("priority"))
