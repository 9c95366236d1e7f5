"""A child process with a log file and a process group of its own."""

import os
import subprocess
from pathlib import Path
from signal import SIGCONT, SIGTERM

import psutil

from tests.support import family, reaper
from tests.support.waiting import wait_for

SETTING_PREFIXES = ("TEMPUS_", "CELERY_")


def clean_environment(extra=None):
    """This environment without the settings that could point a child at somebody's real servers."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(SETTING_PREFIXES)}
    return {**kept, "PYTHONUNBUFFERED": "1", **(extra or {})}


class Process:
    def __init__(self, command, log_path, stdout_path=None, **popen_options):
        self.log_path = Path(log_path)
        self.name = self.log_path.stem
        with self.log_path.open("ab") as log, open(stdout_path or log_path, "ab") as stdout:
            self._popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=log,
                start_new_session=True,
                **popen_options,
            )
        self.pid = self._popen.pid
        self._leader = psutil.Process(self.pid)
        reaper.watch_process(self.pid)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()

    @property
    def alive(self):
        return self.returncode is None

    @property
    def returncode(self):
        return self._popen.poll()

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def tail(self, lines=60):
        return "\n".join(self.log.splitlines()[-lines:])

    def wait_until(self, condition, what, timeout=60):
        """Like `wait_for`, but gives up at once if the process ends."""
        __tracebackhide__ = True
        wait_for(lambda: not self.alive or condition(), what, timeout)
        if not self.alive and not condition():
            raise AssertionError(f"{self.name} exited with {self.returncode} before {what}:\n{self.tail()}")

    def wait_for_log(self, text, timeout=60, count=1):
        __tracebackhide__ = True
        self.wait_until(lambda: self.log.count(text) >= count, f"{text!r} in the log of {self.name}", timeout)

    def wait(self, timeout=30):
        """Wait for the main process to end and return its exit code."""
        wait_for(lambda: not self.alive, f"{self.name} to exit", timeout)
        return self.returncode

    def children(self):
        """The ids of the other live processes that it started."""
        return [process.pid for process in family.members(self._leader) if process.pid != self.pid]

    def signal(self, sig):
        """Signal the main process only."""
        self._popen.send_signal(sig)

    def stop(self, timeout=30, sig=SIGTERM):
        self.signal(sig)
        self.thaw()
        return self.wait(timeout)

    def kill(self):
        doomed = family.kill(self._leader)
        self._popen.wait()
        wait_for(lambda: not any(map(family.is_live, doomed)), f"the children of {self.name} to die")
        reaper.forget_process(self.pid)

    def freeze(self):
        family.freeze(self._leader)

    def thaw(self):
        family.send(family.members(self._leader), SIGCONT)
