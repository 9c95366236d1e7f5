"""Keeps a SQLite store, which holds every job's arguments, from the machine's other users."""

from __future__ import annotations

import os
import stat
import threading
from contextlib import suppress
from pathlib import Path

_OWNER_ONLY = 0o600
_SQLITES_OWN_MODE = 0o644
# Closing a file drops the process's locks on it, so no other thread may open it in SQLite meanwhile.
_creating = threading.Lock()


def protect(file: Path, is_default: bool) -> None:
    """Create the file for its owner alone. SQLite gives its -wal and -shm files the same mode.

    An existing file keeps its mode, unless it is the default file and still has the one that SQLite gave it.
    """
    with _creating, suppress(OSError):  # SQLite reports what is wrong with the path
        os.close(os.open(os.path.realpath(file), os.O_CREAT | os.O_EXCL | os.O_WRONLY, _OWNER_ONLY))
    if is_default and _has_sqlites_mode(file):
        for suffix in ("-wal", "-shm", ""):
            with suppress(OSError):  # it is absent, or another user's
                os.chmod(f"{file}{suffix}", _OWNER_ONLY)


def _has_sqlites_mode(file: Path) -> bool:
    try:
        return stat.S_IMODE(file.stat().st_mode) == _SQLITES_OWN_MODE
    except OSError:
        return False
