"""A small process that renews the worker's lease while a task holds the interpreter.

Outside prefork, tasks share a process with the thread that checks in. A long C call that holds the GIL, or
any busy loop under gevent, would silence it, and a live run would be taken for lost.
"""

from __future__ import annotations

import os
import select
import signal
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from celery_tempus.db.store import Store
from celery_tempus.engine.cluster import workers


class HeartbeatProcess:
    """Forks the process. Do so before the worker connects, so that it inherits no broker socket."""

    def __init__(self, store: Store, worker_id: str) -> None:
        worker_pid = os.getpid()
        listening, self._speaking = os.pipe()
        if os.fork() == 0:
            os.close(self._speaking)
            _keep(store, worker_id, worker_pid, listening)
        os.close(listening)
        os.set_blocking(self._speaking, False)

    def reassure(self) -> None:
        """While it hears this, the process does nothing and holds no connection."""
        with suppress(OSError):
            os.write(self._speaking, b".")


def _keep(store: Store, worker_id: str, worker_pid: int, listening: int) -> NoReturn:
    lease = store.settings.worker_lease
    try:
        # These often go to the whole group, and a warm stop may take long. It ends when the worker does.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        while os.getppid() == worker_pid:
            if select.select([listening], [], [], lease.total_seconds() / 4)[0]:
                if not os.read(listening, 4096):
                    break
                store.close()
            elif not _is_frozen(worker_pid):
                with suppress(Exception):
                    store.autocommit(workers.extend_lease, worker_id, lease)
    finally:
        os._exit(0)


def _is_frozen(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
    return False
