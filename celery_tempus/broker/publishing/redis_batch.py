"""Gathers a batch's messages for Redis and sends them in one round trip.

It takes the place of kombu's `Producer.batch`, which cannot say which of its messages a refusal was for.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from kombu import Producer

from celery_tempus.broker.connection import redis_client

Command = tuple[Any, ...]


_NOTE = "_tempus.sent."
_NOTE_KEPT_MS = 24 * 3600 * 1000


class PublishedMarker(NamedTuple):
    """Written together with a batch's plain messages, so that it exists exactly if they arrived."""

    sender: str
    runs: list[int]
    lease_holds: Callable[[], bool]


class RedisBatch:
    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._commands: list[Command] = []

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """On any other broker each message still goes at once, and `take` finds nothing."""
        if not can_buffer(self._producer):
            yield
            return
        self._producer._batch_local.current = self
        try:
            yield
        finally:
            del self._producer._batch_local.current

    def publish(self, channel: Any, message: Any, **options: Any) -> Any:
        return channel.basic_publish(message, _publish_batch=self, **options)

    def add(self, *command: Any) -> None:
        self._commands.append(command)

    def take(self) -> list[Command]:
        """The commands that kombu has made since the last call."""
        commands, self._commands = self._commands, []
        return commands

    def noted_by(self, senders: Collection[str]) -> set[int]:
        """The runs that arrived under these leases, whose holders could not record it.

        Each note is touched first. That stops a holder which has only been slow from sending afterwards.
        """
        keys = [_NOTE + sender for sender in senders]
        self._execute([command for key in keys for command in _noting(key, [])], atomically=False)
        client = redis_client(self._producer.channel)
        return {number for key in keys for text in client.smembers(key) for number in json.loads(text)}

    def send(
        self, messages: list[list[Command]], note: PublishedMarker, stale: Collection[str]
    ) -> dict[int, Exception] | None:
        """Returns what Redis refused, by position, or None if the lease was over and nothing was sent.

        If it raises, the note tells whether they arrived.
        """
        from redis import ResponseError  # only here, since other brokers should not pay for the import

        pushes: dict[str, tuple[list[str], list[int]]] = {}
        others: list[tuple[Command, list[int]]] = []
        for position, commands in enumerate(messages):
            for command in commands:
                if command[0] == "lpush":
                    bodies, owners = pushes.setdefault(command[1], ([], []))
                    bodies.append(command[2])
                    owners.append(position)
                else:
                    others.append((command, [position]))
        merged = [*((("lpush", key, *bodies), owners) for key, (bodies, owners) in pushes.items()), *others]
        if note.runs:
            merged += [(command, []) for command in _noting(_NOTE + note.sender, note.runs)]
        merged += [(("delete", _NOTE + sender), []) for sender in stale]
        commands = [command for command, _ in merged]
        try:
            answers = self._execute(commands, atomically=True, guard=note if note.runs else None)
        except ResponseError:  # it has refused a command beforehand, and so run none
            answers = self._execute(commands, atomically=False)
        if answers is None:
            return None
        return {
            position: answer
            for answer, (_, owners) in zip(answers, merged, strict=True)
            if isinstance(answer, Exception)
            for position in owners
        }

    def _execute(
        self, commands: list[Command], atomically: bool, guard: PublishedMarker | None = None
    ) -> Any:
        with redis_client(self._producer.channel).pipeline(transaction=atomically) as pipeline:
            if guard:
                pipeline.watch(_NOTE + guard.sender)
                if not guard.lease_holds():
                    return None
                pipeline.multi()
            for name, *arguments in commands:
                getattr(pipeline, name)(*arguments)
            return list(pipeline.execute(raise_on_error=False))


def _noting(key: str, runs: list[int]) -> list[Command]:
    # A set, because kombu adds its key prefix to SMEMBERS and not to GET.
    return [("sadd", key, json.dumps(runs)), ("pexpire", key, _NOTE_KEPT_MS)]


def can_buffer(producer: Producer) -> bool:
    return bool(producer.connection.transport.driver_type == "redis" and producer.supports_batch_publish)
