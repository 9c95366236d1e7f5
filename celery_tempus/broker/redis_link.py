"""The Redis that processes talk over. kombu builds the connection, so every broker URL and option works."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded
from kombu import Connection

from celery_tempus.settings import Settings

T = TypeVar("T")

TIMEOUT = 1
_LEAVE_ALONE_FOR = 5  # after an error, so that a dead Redis does not slow every write
_LIMITS = {
    "socket_timeout": TIMEOUT,
    "socket_connect_timeout": TIMEOUT,
    "retry_on_timeout": False,
    "max_retries": 0,
}


class RedisLink:
    """A connection to the Redis that carries pub/sub, if there is one."""

    def __init__(self, app: Celery, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._is_configured: bool | None = None
        self._failed_at = float("-inf")
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._client: Any = None
        self._key_prefix = ""

    @property
    def is_configured(self) -> bool:
        if self._is_configured is None:
            is_on = self._settings.sync_backend != "off"
            self._is_configured = is_on and self._describe().transport.driver_type == "redis"
        return self._is_configured

    def key(self, name: str) -> str:
        """Known once `client` has connected."""
        return f"{self._key_prefix}{self._settings.table_prefix}{name}"

    def client(self) -> Any:
        if self._client is None:
            import redis

            self._connection = self._connection or self._describe()
            self._connection.ensure_connection(max_retries=0, timeout=TIMEOUT)
            channel = self._connection.default_channel
            # kombu's own client prefixes only the commands that kombu uses.
            self._key_prefix = channel.global_keyprefix
            self._client = redis.Redis(connection_pool=channel.pool)
        return self._client

    def attempt(self, call: Callable[[Any], T]) -> T | None:
        """Call with a client, on one connection however many threads share it. None if Redis is away."""
        if self._pid != os.getpid():
            self._start_afresh()
        if not self.is_configured:
            return None
        with self._lock:
            if time.monotonic() - self._failed_at < _LEAVE_ALONE_FOR:
                return None
            try:
                return call(self.client())
            except SoftTimeLimitExceeded:
                self.drop()
                raise
            except Exception:
                self._failed_at = time.monotonic()
                self.drop()
                return None

    def drop(self) -> None:
        """The next call connects anew, and so asks Sentinel again who the master is."""
        client, self._client = self._client, None
        if self._connection and self._pid == os.getpid():
            with suppress(Exception):
                if client:
                    client.connection_pool.disconnect()
                self._connection.collect(socket_timeout=0.1)
                self._connection.maybe_switch_next()

    def _describe(self) -> Connection:
        url, options = self._settings.sync_backend, dict(self._settings.sync_secret_options)
        if url is None:
            return self._app.connection_for_write(transport_options=_LIMITS, connect_timeout=TIMEOUT)
        ssl = {"ssl": options.pop("ssl")} if "ssl" in options else {}
        return Connection(url, transport_options={**options, **_LIMITS}, connect_timeout=TIMEOUT, **ssl)
