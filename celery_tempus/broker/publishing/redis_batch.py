"""Gathers a batch's messages for Redis and sends them in one round trip."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

from kombu import Producer

from celery_tempus.broker.publishing.redis_envelope import Command, RecentEnvelopes
from celery_tempus.celery_hooks.transports import (
    can_collect_commands,
    collecting_commands,
    publishes_as_kombu_does,
    redis_client,
    redis_pipeline,
    redis_push,
)
from celery_tempus.engine.runs.outbox import Batch, PublishResult

_MARKER = "_tempus.sent."
_MARKER_KEPT_MS = 24 * 3600 * 1000
# A replica that took over just before the record may have yet to read the marker.
_RECORDED_MARKER_KEPT_MS = 60 * 1000


class PublishedMarker(NamedTuple):
    """Written together with a batch's plain messages, so that it exists exactly if they arrived."""

    sender: str
    runs: list[int]
    lease_holds: Callable[[], bool]


class RecordedMarkers:
    """The leases whose plain messages the store knows of. Their markers expire after the next send."""

    def __init__(self) -> None:
        self._senders: deque[str] = deque(maxlen=1000)  # on other brokers nothing takes them

    def add(self, batch: Batch, result: PublishResult) -> None:
        if any(runs and not destination.is_sealed for destination, runs in result.published.items()):
            self._senders.append(batch.sender)

    def take(self) -> list[str]:
        taken = []
        with suppress(IndexError):
            while True:
                taken.append(self._senders.popleft())
        return taken


class RedisBatch:
    """The Redis commands of one batch's messages."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._commands: list[Command] = []
        self._envelopes: RecentEnvelopes = vars(producer).setdefault("tempus_envelopes", RecentEnvelopes())
        self._may_repeat = can_collect_commands(producer) and publishes_as_kombu_does(producer)

    def gathering(self) -> AbstractContextManager[None]:
        """Keep what the producer publishes for `send`. On other brokers each message goes at once."""
        can_collect = can_collect_commands(self._producer)
        return collecting_commands(self._producer, self._commands) if can_collect else nullcontext()

    def publish(self, body: Any, options: dict[str, Any]) -> Any:
        """Publish as the producer does, while `gathering`."""
        if not self._may_repeat:
            return self._producer.publish(body, **options)
        if commands := self._envelopes.commands_for(body, options):
            self._commands += commands
            return None
        before = len(self._commands)
        result = self._producer.publish(body, **options)
        self._envelopes.note(options, self._commands[before:])
        return result

    def publish_at_once(self, body: Any, options: dict[str, Any]) -> Any:
        """Publish one message and wait for the answer, as the producer does."""
        if not self._may_repeat:
            return self._producer.publish(body, **options)
        if not (commands := self._envelopes.commands_for(body, options)):
            with self.gathering():
                self.publish(body, options)
            commands = self.take()
        if len(commands) == 1 and commands[0][0] == "lpush":
            redis_push(self._producer.channel, *commands[0][1:])
            return None
        for answer in self._execute(commands, atomically=len(commands) > 1):
            if isinstance(answer, Exception):
                raise answer
        return None

    def take(self) -> list[Command]:
        """The commands that kombu has made since the last call."""
        commands = self._commands.copy()
        self._commands.clear()
        return commands

    def marked_by(self, senders: Collection[str]) -> set[int]:
        """The runs that arrived under these leases, whose holders could not record it.

        Each marker is touched first. That stops a holder which has only been slow from sending afterwards.
        """
        keys = [_MARKER + sender for sender in senders]
        self._execute([command for key in keys for command in _marking(key, [])], atomically=False)
        client = redis_client(self._producer.channel)
        return {number for key in keys for text in client.smembers(key) for number in json.loads(text)}

    def send(
        self, messages: list[list[Command]], marker: PublishedMarker, recorded: Collection[str]
    ) -> dict[int, Exception] | None:
        """Send the messages. Returns what Redis refused, by position, or None if the lease was over.

        If it raises, the marker tells whether they arrived.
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
        if marker.runs:
            merged += [(command, []) for command in _marking(_MARKER + marker.sender, marker.runs)]
        merged += [(("pexpire", _MARKER + sender, _RECORDED_MARKER_KEPT_MS), []) for sender in recorded]
        commands = [command for command, _ in merged]
        try:
            answers = self._execute(commands, atomically=True, guard=marker if marker.runs else None)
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
        with redis_pipeline(self._producer.channel, atomically) as pipeline:
            if guard:
                pipeline.watch(_MARKER + guard.sender)
                if not guard.lease_holds():
                    return None
                pipeline.multi()
            for name, *arguments in commands:
                getattr(pipeline, name)(*arguments)
            return list(pipeline.execute(raise_on_error=False))


def _marking(key: str, runs: list[int]) -> list[Command]:
    # A set, because kombu adds its key prefix to SMEMBERS and not to GET.
    return [("sadd", key, json.dumps(runs)), ("pexpire", key, _MARKER_KEPT_MS)]
