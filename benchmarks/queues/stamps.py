"""What task bodies leave behind: a file with the time and the number of each, in the cell's folder."""

import os
import struct
import sys
import time
from functools import cache
from pathlib import Path

RECORD = struct.Struct("dq")
FILE, START, READY = "stamps", "start", "ready for the start"


@cache
def _descriptor():
    return os.open(FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)


def stamp(number):
    os.write(_descriptor(), RECORD.pack(time.time(), number))


def wait_for_start():
    """Holds a worker back, so that the queue can be filled and all workers begin together."""
    print(READY, file=sys.__stderr__, flush=True)
    while not os.path.exists(START):
        time.sleep(0.05)


class Stamps:
    """The stamps that are made from now on."""

    def __init__(self, folder="."):
        self._path = Path(folder, FILE)
        self._path.touch()
        self._offset = self._path.stat().st_size

    def __len__(self):
        return (self._path.stat().st_size - self._offset) // RECORD.size

    def wait_for(self, count):
        while len(self) < count:  # The cell's timeout ends this.
            time.sleep(0.02)
        return self.read()

    def read(self):
        """Pairs of a time and a number, oldest first."""
        end = self._offset + len(self) * RECORD.size
        return sorted(RECORD.iter_unpack(self._path.read_bytes()[self._offset : end]))
