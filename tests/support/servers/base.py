"""The life cycle that all servers share."""

import os
import shutil
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support import reaper
from tests.support.ports import Port
from tests.support.process import Process


class MissingBinary(RuntimeError):
    """The server is not installed."""


def find_binary(name, before=(), after=("/usr/local/sbin", "/usr/sbin")):
    """Search PATH, between the folders `before` and `after`; an ordinary user's PATH lacks sbin."""
    found = shutil.which(name, path=os.pathsep.join(map(str, [*before, *os.get_exec_path(), *after])))
    if found is None:
        raise MissingBinary(f"{name} is not installed")
    return Path(found)


class Server:
    """`stop` and `kill` keep the port and the data for the next `start`; `close` gives them up.

    With `durable=True` the server syncs its writes to disk, as it would in production.
    """

    stop_signal = signal.SIGTERM

    def __init__(self, durable=False):
        self.durable = durable
        self.name = type(self).__name__.lower()
        self.folder = self.port = self.process = None
        self._resources = ExitStack()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.close()

    @property
    def alive(self):
        return self.process is not None and self.process.alive

    def start(self):
        if self.alive:
            return self
        try:
            if self.folder is None:
                self._create()
            self.process = self._spawn(self.name, self._command())
            self.process.wait_until(self._is_ready, f"{self.name} to accept connections", timeout=120)
        except BaseException:
            self.close()
            raise
        return self

    def stop(self):
        if self.alive:
            self.process.stop(timeout=60, sig=self.stop_signal)
        self.kill()

    def kill(self):
        if self.process is not None:
            self.process.kill()

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        self.process.freeze()

    def thaw(self):
        self.process.thaw()

    def close(self):
        self.kill()
        self._resources.close()
        self.folder = self.process = None

    def _create(self):
        # Not under pytest's folder: that is closed to other users, and too long for a socket's path.
        self.folder = Path(tempfile.mkdtemp(prefix=f"tempus-{self.name}-"))
        reaper.watch_folder(self.folder)
        self._resources.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.port = self._claim_port().number
        self._prepare()

    def _claim_port(self):
        port = Port()
        self._resources.callback(port.release)
        return port

    def _spawn(self, name, command):
        return Process(command, self.folder / f"{name}.log", cwd=self.folder, **self._popen_options())

    def _run(self, name, command):
        with self._spawn(name, command) as process:
            if process.wait(timeout=120) != 0:
                raise RuntimeError(f"{name} failed:\n{process.tail()}")

    def _popen_options(self):
        return {}

    def _prepare(self):
        """Fill the new folder, before the first start."""

    def _command(self):
        raise NotImplementedError

    def _is_ready(self):
        raise NotImplementedError
