"""Broker connections for `.delay()`. Celery's own have no timeouts, and a group holds one of them."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, LifoQueue

from celery import Celery
from kombu import Producer

from celery_tempus.broker.connection import TIMEOUT, Broker
from celery_tempus.broker.publishing.prepared_message import MessagePreparer
from celery_tempus.broker.publishing.redis_batch import RecordedMarkers
from celery_tempus.errors import BrokerUnavailable

_MOST = 10
_LEAVE_ALONE_FOR = 2  # after a failure, so that a silent broker does not slow every call


class Producers:
    """A pool of up to ten broker connections, which starts afresh after a fork."""

    def __init__(self, app: Celery) -> None:
        self.preparer = MessagePreparer(app)
        self.recorded = RecordedMarkers()
        self._app = app
        self._failed_at = float("-inf")
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._idle: LifoQueue[Broker] = LifoQueue()
        for _ in range(_MOST):
            self._idle.put(Broker(self._app))  # it connects when it is first used

    @contextmanager
    def borrowing(self, is_doubt_harmless: bool = False) -> Iterator[Producer]:
        if self._pid != os.getpid():
            self._start_afresh()
        if time.monotonic() - self._failed_at < _LEAVE_ALONE_FOR:
            raise BrokerUnavailable("It failed a moment ago.")
        idle = self._idle
        try:
            broker = idle.get(timeout=TIMEOUT)
        except Empty:
            raise BrokerUnavailable("No connection to it became free.") from None
        try:
            yield broker.producer(is_doubt_harmless)
        except BaseException as error:
            if isinstance(error, BrokerUnavailable):
                self._failed_at = time.monotonic()
            broker.drop()  # it may have been stopped in the middle of a message
            raise
        finally:
            idle.put(broker)

    def close(self) -> None:
        if self._pid == os.getpid():
            for broker in list(self._idle.queue):
                broker.close()
