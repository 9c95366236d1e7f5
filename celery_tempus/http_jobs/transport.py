"""An httpx transport that connects only to allowed addresses, and that has one deadline for everything."""

from __future__ import annotations

import socket
import ssl
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import httpcore
import httpx

from celery_tempus.errors import NoRetry


class Transport(httpx.HTTPTransport):
    """Connects only where `may_connect` allows, and gives up at `deadline`."""

    def __init__(self, deadline: float, may_connect: Callable[[str], bool]) -> None:
        super().__init__(verify=_tls())
        # httpx has no option for the network backend.
        self._pool = httpcore.ConnectionPool(
            ssl_context=_tls(), network_backend=_Backend(deadline, may_connect)
        )


@cache
def _tls() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise NoRetry(f"This worker cannot read the authorities that SSL_CERT_FILE names: {error}") from None


def _left_until(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise httpcore.ReadTimeout
    return left


class _Backend(httpcore.SyncBackend):
    def __init__(self, deadline: float, may_connect: Callable[[str], bool]) -> None:
        self._deadline = deadline
        self._may_connect = may_connect

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        """Resolve the host once and connect to a checked address, so DNS cannot change in between."""
        try:
            found = [str(item[4][0]) for item in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        except (OSError, UnicodeError) as error:
            raise httpcore.ConnectError(f"{host} cannot be resolved ({error})") from None
        addresses = [address for address in dict.fromkeys(found) if self._may_connect(address)]
        if not addresses:
            raise NoRetry(f"{host} is not a public address, and is not among the project's networks.")
        while True:
            # An address that does not answer must leave time for the others.
            share = _left_until(self._deadline) / len(addresses)
            try:
                return _Stream(super().connect_tcp(addresses.pop(0), port, share), self._deadline)
            except (httpcore.ConnectError, httpcore.ConnectTimeout):
                if not addresses:
                    raise


class _Stream(httpcore.NetworkStream):
    """Holds each read and write to the deadline. httpx times each alone, which a slow drip never trips."""

    def __init__(self, stream: httpcore.NetworkStream, deadline: float) -> None:
        self._stream = stream
        self._deadline = deadline

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _left_until(self._deadline))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), 4096):
            self._stream.write(buffer[start : start + 4096], _left_until(self._deadline))

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        return _Stream(
            self._stream.start_tls(ssl_context, server_hostname, _left_until(self._deadline)), self._deadline
        )

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)
