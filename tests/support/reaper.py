"""A side process that cleans up when its owner ends, even by SIGKILL: it waits for a pipe to close."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import family

_lock = threading.Lock()
_reaper = None


def watch_process(pid):
    _tell("watch", pid)


def forget_process(pid):
    _tell("forget", pid)


def watch_folder(folder):
    _tell("folder", str(folder))


def _tell(*message):
    global _reaper
    with _lock:
        if _reaper is None:
            _reaper = subprocess.Popen(
                [sys.executable, "-m", __name__],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        _reaper.stdin.write(json.dumps(message).encode() + b"\n")


def _disown():
    """A forked child must not hold its parent's pipe open."""
    global _lock, _reaper
    if _reaper is not None:
        _reaper.stdin.close()
    _lock, _reaper = threading.Lock(), None


def _serve():
    leaders, folders = {}, []
    for verb, subject in map(json.loads, sys.stdin):
        if verb == "watch":
            with suppress(psutil.NoSuchProcess):
                leaders[subject] = psutil.Process(subject)
        elif verb == "forget":
            leaders.pop(subject, None)
        else:
            folders.append(subject)
    doomed = [process for leader in leaders.values() for process in family.kill(leader)]
    psutil.wait_procs(doomed, timeout=1)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


os.register_at_fork(after_in_child=_disown)

if __name__ == "__main__":
    _serve()
