"""What a case works with: its options, servers, and a place for its figures."""

import os
import signal
import tempfile
import time
import traceback
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from statistics import median

import sqlalchemy as sa

from benchmarks.results import ROOT
from tests.support.cluster import Cluster
from tests.support.servers import MariaDB, Postgres, Redis

DATABASES = {"postgresql": Postgres, "mariadb": MariaDB}
TIMEOUT = 120


class OutOfTime(BaseException):
    """Not an `Exception`, which the code that it interrupts might catch."""


class Bench(ExitStack):
    """Its database servers last for the whole run."""

    def __init__(self, results, scale=1, quick=False, repeats=None, only=(), timeout=None):
        super().__init__()
        self.case, self.scale, self.quick = None, scale, quick
        self.repeats = repeats or (1 if quick else 2)
        self.slow_repeats = repeats or 1
        self.cutoff = 5 if quick else 20
        self.failed = []
        self._results, self._only, self._timeout = results, only, timeout
        self._servers, self._versions = {}, {}

    def size(self, full, least=1):
        return max(round(full * self.scale), least)

    def subjects(self, *names):
        return [name for name in names if not self._only or name in self._only]

    @contextmanager
    def cell(self, subject, timeout=TIMEOUT):
        """Gives `record(measure=sample, ...)`. A sample may be a list of them.

        A cell that fails or runs out of time has no figures, and the next one goes ahead.
        """
        figures = defaultdict(list)

        def record(**samples):
            for measure, sample in samples.items():
                values = sample if isinstance(sample, list) else [sample]
                figures[measure] += [round(value, 5) for value in values]
            shown = (f"{key}={median(v) if isinstance(v, list) else v:g}" for key, v in samples.items())
            print("   ", *shown, flush=True)

        print(f"{self.case}: {subject}", flush=True)
        started = time.monotonic()
        try:
            with _time_limit(self._timeout or timeout * self.slow_repeats):
                yield record
        except (Exception, OutOfTime):
            traceback.print_exc()
            self.failed.append(f"{self.case}: {subject}")
            self._results.drop(self.case, subject)
        else:
            self._results.save(self.case, subject, figures, self.scale, self._versions)
        print(f"    {time.monotonic() - started:.0f} s", flush=True)

    @contextmanager
    def cluster(self, database=None):
        """A fresh Redis, and an empty database of that kind."""
        os.environ["PYTHONPATH"] = str(ROOT)  # The apps import from `benchmarks`.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each start would include compiling
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tempus-bench-"))
            broker = stack.enter_context(Redis(durable=True))
            with broker.client() as client:
                self._versions["Redis"] = client.info()["redis_version"]
            server, url = None, f"sqlite:///{folder}/store.sqlite3"
            if database in DATABASES:
                server = self._server(database)
                url = server.new_database()
                stack.callback(server.drop_database, url)
            cluster = stack.enter_context(Cluster(folder, broker.url, url, broker, server))
            try:
                yield cluster
            except (Exception, OutOfTime):
                for process in cluster.processes:
                    print(f"--- {process.name}\n{process.tail(15)}")
                raise

    def _server(self, kind):
        if kind not in self._servers:
            server = self._servers[kind] = self.enter_context(DATABASES[kind](durable=True))
            with connect(server.url_of(server.admin_database)) as connection:
                version = ".".join(map(str, connection.dialect.server_version_info[:3]))
            self._versions[type(server).__name__.replace("Postgres", "PostgreSQL")] = version
        return self._servers[kind]


@contextmanager
def _time_limit(seconds):
    def interrupt(*_):
        raise OutOfTime(f"The cell took over {seconds:g} s. --timeout allows more.")

    before = signal.signal(signal.SIGALRM, interrupt)
    left = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *left)
        signal.signal(signal.SIGALRM, before)


def connect(url):
    return sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect()
