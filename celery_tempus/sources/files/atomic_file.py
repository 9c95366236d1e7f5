"""Writes a file so that a reader sees all of it or none."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO


@contextmanager
def write_atomically(path: Path, *, private: bool, overwrite: bool) -> Iterator[TextIO]:
    """Yield a file that takes the name `path` once it is whole and on the disk. Raises OSError.

    Only its owner can read a `private` one. Any other keeps the mode of the file that it replaces.
    """
    path = Path(os.path.realpath(path)) if overwrite else path
    temporary = path.with_name(f".tempus-{uuid.uuid4().hex}")
    opener = partial(os.open, mode=0o600 if private else 0o666)
    try:
        with open(temporary, "x", encoding="utf-8", opener=opener) as out:
            if not private and path.exists():
                shutil.copymode(path, temporary)
            yield out
            out.flush()
            os.fsync(out.fileno())
        if not overwrite:
            path.touch(0o600, exist_ok=False)  # another writer may have taken the name meanwhile
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    if not overwrite:  # a new file may be the only copy, so its name must survive a crash too
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
