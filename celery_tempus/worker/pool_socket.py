"""Carries the calls of a prefork pool's processes to the worker's main process, over a private socket.

The pool's own pipes would not do: nobody reads them while the worker is reconnecting to its broker.
"""

from __future__ import annotations

import os
import secrets
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener, answer_challenge, deliver_challenge
from threading import Thread
from typing import Any

from celery_tempus.engine.events import RunEvents
from celery_tempus.model.log_lines import LogTail
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.progress import Progress
from celery_tempus.worker.store_calls import Answer, Calls

_connections: dict[tuple[int, str], Connection] = {}  # by process, since a task may fork


@dataclass(frozen=True, slots=True)
class RemoteCalls:
    """A pool process's end of the socket."""

    address: str
    key: bytes = field(repr=False)

    def claim(self, token: str) -> Answer:
        answer: Answer = self._ask("claim", token)
        return answer

    def report(self, token: str, progress: Progress | None, log: LogTail) -> None:
        self._ask("report", token, progress, log)

    def finish(self, token: str, outcome: Outcome) -> RunEvents:
        events: RunEvents = self._ask("finish", token, outcome)
        return events

    def _ask(self, *request: Any) -> Any:
        # It is put back only when it has been answered: a time limit can interrupt this anywhere.
        place = os.getpid(), self.address
        connection = _connections.pop(place, None) or Client(self.address, authkey=self.key)
        connection.send(request)
        answer = connection.recv()
        _connections[place] = connection
        return answer


def serve(calls: Calls) -> RemoteCalls:
    """Answer the pool's processes from now on, each on a thread of its own."""
    # Linux has sockets without a file, which need no writable folder and which no clean-up can remove.
    address = f"\0celery_tempus-{secrets.token_hex(16)}" if sys.platform == "linux" else None
    listener, key = Listener(address, backlog=128), secrets.token_bytes(32)

    def answer(connection: Connection) -> None:
        with connection, suppress(EOFError, OSError, AuthenticationError):
            deliver_challenge(connection, key)
            answer_challenge(connection, key)
            while True:
                method, *arguments = connection.recv()
                connection.send(getattr(calls, method)(*arguments))

    def accept() -> None:
        while True:
            try:
                Thread(target=answer, args=(listener.accept(),), name="tempus-pool", daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, so that message is held
                time.sleep(0.1)

    Thread(target=accept, name="tempus-pool", daemon=True).start()
    return RemoteCalls(address or str(listener.address), key)
