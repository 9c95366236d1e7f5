"""Carries the calls of a prefork pool's processes to the worker's main process, over a private socket.

The pool's own pipes would not do: nobody reads them while the worker is reconnecting to its broker.
"""

from __future__ import annotations

import os
import pickle
import secrets
import select
import socket
import struct
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener, answer_challenge, deliver_challenge
from threading import Thread
from typing import Any

from celery_tempus.engine.runs.outbox import Batch, PublishResult
from celery_tempus.model.log_lines import LogTail
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.progress import Progress
from celery_tempus.worker.answers import Answer, Finished
from celery_tempus.worker.question import PATIENCE, Question
from celery_tempus.worker.store_calls import StoreCalls

_LENGTH = struct.Struct("!Q")
_READ_AT_ONCE = 65536


class _Channel:
    """Sends and receives objects with one system call each. In the main process, each call costs the GIL."""

    def __init__(self, connection: Connection) -> None:
        with connection:
            self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        self._socket.setblocking(True)  # whatever default timeout the app has set
        self._received = bytearray()

    def close(self) -> None:
        self._socket.close()

    def send(self, value: Any) -> None:
        self._socket.sendall(_framed(value))

    def send_without_waiting(self, value: Any) -> None:
        """Send an answer. A large one goes on in a thread, so that a frozen process holds up no other."""
        data, sent = _framed(value), 0
        with suppress(OSError):  # its process has died
            with suppress(BlockingIOError):
                sent = self._socket.send(data, socket.MSG_DONTWAIT)
            if sent < len(data):
                Thread(target=self._send_rest, args=(data[sent:],), name="tempus-pool", daemon=True).start()

    def _send_rest(self, data: bytes) -> None:
        with suppress(OSError):
            self._socket.sendall(data)

    def has_news_within(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def receive(self) -> Any:
        received, start = self._received, _LENGTH.size
        while len(received) < start or len(received) < (end := start + _LENGTH.unpack_from(received)[0]):
            if not (data := self._socket.recv(_READ_AT_ONCE)):
                raise EOFError
            received += data
        value = pickle.loads(received[start:end])
        del received[:end]
        return value


def _framed(value: Any) -> bytes:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


_channels: dict[tuple[int, str], _Channel] = {}  # by process, since a task may fork


@dataclass(frozen=True, slots=True)
class RemoteCalls:
    """A pool process's end of the socket."""

    address: str
    key: bytes = field(repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteCalls, (self.address, self.key)  # it goes with every message, and the default is slow

    def claim(self, token: str) -> Answer:
        answer: Answer = self._call("begin_claim", token) or Answer("wait")
        return answer

    def report(self, token: str, progress: Progress | None, log: LogTail) -> None:
        self._call("report", token, progress, log)

    def finish(self, token: str, outcome: Outcome) -> Finished:
        finished: Finished = self._call("begin_finish", token, outcome) or Finished()
        return finished

    def succeed(self, token: str, result: str | None, is_cut: bool) -> None:
        self._call("succeed", token, result, is_cut, is_answered=False)

    def note_published(self, batch: Batch, result: PublishResult) -> None:
        self._call("note_published", batch, result, is_answered=False)

    def _call(self, method: str, *arguments: Any, is_answered: bool = True) -> Any:
        # It is put back only when it has been answered: a time limit can interrupt this anywhere.
        place, answer = (os.getpid(), self.address), None
        channel = _channels.pop(place, None) or _Channel(Client(self.address, authkey=self.key))
        try:
            channel.send((method, arguments, is_answered))
            if is_answered:
                while not channel.has_news_within(PATIENCE / 2):
                    channel.send(None)
                answer = channel.receive()
        except BaseException:
            channel.close()
            raise
        _channels[place] = channel
        return answer


def _answer(calls: StoreCalls, channel: _Channel, has_event_loop: bool) -> None:
    """Serve one process. While it waits it sends None now and then, so no timer is needed here."""
    question: Question[Any] | None = None
    while True:
        if (request := channel.receive()) is None:
            if question:
                question.remind()
            continue
        method, arguments, is_answered = request
        answer = getattr(calls, method)(*arguments)
        if isinstance(answer, Question) and not has_event_loop:
            answer = answer.wait()  # acknowledging then waits for the broker, which must not hold up a batch
        question = answer if isinstance(answer, Question) else None
        if question:
            question.answer_to(channel.send_without_waiting)
        elif is_answered:
            channel.send(answer)


def serve(calls: StoreCalls, has_event_loop: bool) -> RemoteCalls:
    """Answer the pool's processes from now on, each on a thread of its own."""
    # Linux has sockets without a file, which need no writable folder and which no clean-up can remove.
    address = f"\0celery_tempus-{secrets.token_hex(16)}" if sys.platform == "linux" else None
    listener, key = Listener(address, backlog=128), secrets.token_bytes(32)

    def answer(connection: Connection) -> None:
        with connection, suppress(EOFError, OSError, AuthenticationError):
            deliver_challenge(connection, key)
            answer_challenge(connection, key)
            with closing(_Channel(connection)) as channel:
                _answer(calls, channel, has_event_loop)

    def accept() -> None:
        while True:
            try:
                Thread(target=answer, args=(listener.accept(),), name="tempus-pool", daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, so that message is held
                time.sleep(0.1)

    Thread(target=accept, name="tempus-pool", daemon=True).start()
    return RemoteCalls(address or str(listener.address), key)
