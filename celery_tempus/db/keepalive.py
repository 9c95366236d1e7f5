"""Lets a transaction compute for a while without being taken for a frozen replica's."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from celery_tempus.db.dialects.base import FROZEN_TIMEOUT
from celery_tempus.db.transaction import Tx

_PING_EVERY = FROZEN_TIMEOUT / 4
_LONGEST = 60  # code that hangs must not hold its rows for ever


@contextmanager
def kept_alive(tx: Tx) -> Iterator[None]:
    """Ping the database while the block, which must run no SQL, computes. A frozen process stops pinging."""
    is_done = threading.Event()
    deadline = time.monotonic() + _LONGEST

    def ping() -> None:
        while not is_done.wait(_PING_EVERY) and time.monotonic() < deadline:
            tx.connection.exec_driver_sql("SELECT 1").close()

    with ThreadPoolExecutor(1, "tempus-keepalive") as executor:
        pinging = executor.submit(ping)
        try:
            yield
        finally:
            is_done.set()
            pinging.result()
