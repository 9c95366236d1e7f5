"""Real beat and worker processes around one broker and one database."""

import json
import shutil
import sys
from contextlib import ExitStack
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from textwrap import dedent

import kombu
from celery import Celery
from kombu.exceptions import ChannelError

from tests.support.app_source import app_source
from tests.support.process import Process, clean_environment
from tests.support.waiting import wait_for

# Celery would add a job of 04:00, whose run would turn up in whichever test is running then.
NO_CLEANUP_JOB = {"result_expires": None}


class Cluster:
    def __init__(self, folder, broker_url, database_url, broker_server=None, database_server=None):
        self.folder = Path(folder).resolve()
        self.broker_url = broker_url
        self.database_url = database_url
        self.broker_server = broker_server
        self.database_server = database_server
        self.processes = []
        self._confs = {}
        self._ledger = self.folder / "ledger.jsonl"
        self._releases = self.folder / "released"
        self._releases.mkdir(parents=True, exist_ok=True)
        self._ledger.touch()
        self._clients = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def close(self):
        for process in self.processes:
            process.kill()
        self._close_clients()

    def write_app(self, source="", name="shop", tempus=True, **conf):
        """Write `<name>.py`: the prelude of `app_source`, then `source`."""
        conf = {**NO_CLEANUP_JOB, "tempus_database_url": self.database_url, **conf}
        if conf["tempus_database_url"] is None:
            del conf["tempus_database_url"]
        text = app_source(
            source,
            name=name,
            broker_url=self.broker_url,
            conf=conf,
            tempus=tempus,
            ledger=self._ledger,
            releases=self._releases,
        )
        (self.folder / f"{name}.py").write_text(text, encoding="utf-8")
        # Python would trust the old bytecode of a file rewritten to the same size within a second.
        shutil.rmtree(self.folder / "__pycache__", ignore_errors=True)
        before = self._first_app()
        self._confs[name] = conf
        if self._first_app() != before:
            self._close_clients()

    def beat(self, *args, app="shop", scheduler="celery_tempus.Scheduler", env=None):
        """Start beat; `scheduler=None` gives Celery's own."""
        options = ["-l", "info", *(["-S", scheduler] if scheduler else [])]
        return self.spawn("beat", "-m", "celery", "-A", app, "beat", *options, *args, env=env)

    def worker(self, *args, app="shop", pool="prefork", concurrency=2, env=None, wait=True):
        options = ["-l", "info", "-P", pool, "-c", concurrency, "--without-mingle", "--without-gossip"]
        options += ["-n", f"{self._next_name('worker')}@localhost"]
        worker = self.spawn("worker", "-m", "celery", "-A", app, "worker", *options, *args, env=env)
        if wait:
            worker.wait_for_log(" ready.")
        return worker

    def python(self, code, env=None, timeout=60):
        """Run `code` in the folder and return what it printed."""
        script = self.folder / f"{self._next_name('python')}.py"
        output = script.with_suffix(".out")
        script.write_text(dedent(code), encoding="utf-8")
        process = self.spawn("python", script, env=env, stdout_path=output)
        if process.wait(timeout) != 0:
            raise AssertionError(f"{script.name} exited with {process.returncode}:\n{process.tail()}")
        return output.read_text(encoding="utf-8")

    def spawn(self, kind, *args, env=None, stdout_path=None, python=sys.executable):
        """Start Python with `args` in the folder."""
        process = Process(
            [python, *args],
            self.folder / f"{self._next_name(kind)}.log",
            stdout_path,
            cwd=self.folder,
            env=clean_environment({"C_FORCE_ROOT": "1", **(env or {})}),
        )
        self.processes.append(process)
        return process

    def ledger(self, event=None):
        """What task bodies passed to `note`, oldest first."""
        *whole_lines, _ = self._ledger.read_text().split("\n")
        return [entry for entry in map(json.loads, whole_lines) if event in (None, entry["event"])]

    def release(self, name):
        (self._releases / str(name)).touch()

    @cached_property
    def app(self):
        """The first app written, as a client in this process sees it: its settings and none of its tasks."""
        name, conf = self._first_app()
        app = Celery(name, broker=self.broker_url, set_as_current=False)
        # The default file is relative to the folder, which is not this process's working directory.
        app.conf.update({"tempus_database_url": f"sqlite:///{self.folder / 'tempus.sqlite3'}", **conf})
        self._clients.callback(app.close)
        if str(conf.get("result_backend")).startswith("redis"):
            self._clients.callback(stop_awaiting_results, app)
        return app

    @cached_property
    def tempus(self):
        from celery_tempus import Tempus

        tempus = Tempus(self.app)
        self._clients.callback(tempus.close)
        return tempus

    def wait_for_runs(self, job=None, state=None, count=1, timeout=30):
        """Wait for at least `count` matching runs and return them all, newest first."""
        __tracebackhide__ = True

        def enough():
            runs = self.tempus.runs.list(job=job, state=state, limit=10000)
            return runs if len(runs) >= count else None

        return wait_for(enough, f"{count} run(s) of {job or 'any job'}, {state or 'in any state'}", timeout)

    def move_clock(self, seconds):
        """Shift the database's clock; every process sees it within a second."""
        self.tempus.store.shift_clock(timedelta(seconds=seconds))

    def messages(self, queue="celery"):
        """Take every message out of a queue."""
        with self.app.connection_for_read() as connection:
            if not _depth(connection, queue):
                return []
            source = kombu.Queue(queue, channel=connection.default_channel)
            return list(iter(lambda: source.get(no_ack=True), None))

    def depth(self, queue="celery"):
        """Count the messages that wait in a queue; those a worker has prefetched are not among them."""
        with self.app.connection_for_read() as connection:
            return _depth(connection, queue)

    def _first_app(self):
        default = {"tempus_database_url": self.database_url} if self.database_url else {}
        return next(iter(self._confs.items()), ("shop", default))

    def _next_name(self, kind):
        return f"{kind}{len(self.processes) + 1}"

    def _close_clients(self):
        self._clients.close()
        for cached in ("app", "tempus"):
            vars(self).pop(cached, None)


def stop_awaiting_results(app):
    """An AsyncResult talks to Redis when it is collected, which may be long after Redis has gone."""
    app.backend.result_consumer.stop()
    app.backend.result_consumer._pubsub = None


def _depth(connection, queue):
    try:
        return connection.default_channel.queue_declare(queue, passive=True).message_count
    except ChannelError:  # Not declared yet or, on Redis, empty.
        return 0
