"""A pool process's wait for the store, which lasts only while the database is answering."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar

T = TypeVar("T")

PATIENCE = 0.5


class Question(Generic[T]):
    """Waits for a call's turn for as long as those before it are answered, and briefly for its own answer.

    `conclude` is called once, when the call is done or the wait is over, and says what the process is told.
    """

    __slots__ = ("_asked_at", "_call", "_conclude", "_is_stuck", "_once", "_patience", "_send")

    def __init__(
        self,
        call: Future[Any] | None,
        conclude: Callable[[], T],
        patience: float = PATIENCE,
        is_stuck: Callable[[], bool] = lambda: False,
    ) -> None:
        self._call = call
        self._conclude = conclude
        self._patience = patience
        self._is_stuck = is_stuck
        self._asked_at = time.monotonic()

    def wait(self) -> T:
        while self._call and not wait([self._call], PATIENCE / 2).done and not self._is_overdue():
            pass
        return self._conclude()

    def answer_to(self, send: Callable[[T | None], None]) -> None:
        """Instead of waiting, have the thread that ends the call send the answer. Keep calling `remind`.

        It sends None if `conclude` fails.
        """
        self._send, self._once = send, threading.Lock()
        self._call.add_done_callback(self._answer) if self._call else self._answer()

    def remind(self) -> None:
        if self._is_overdue():
            self._answer()

    def _answer(self, _: object = None) -> None:
        if self._once.acquire(blocking=False):
            self._call = None  # or the two would be left to the garbage collector
            answer = None
            try:
                answer = self._conclude()
            finally:
                self._send(answer)

    def _is_overdue(self) -> bool:
        call, is_late = self._call, time.monotonic() - self._asked_at >= self._patience
        return call is not None and is_late and (call.running() or self._is_stuck())
