"""What a case works with: its options, fresh servers, and a place for its figures."""

import os
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from statistics import median

import sqlalchemy as sa

from benchmarks.results import ROOT
from tests.support.cluster import Cluster
from tests.support.servers import MariaDB, Postgres, Redis

DATABASES = {"postgresql": Postgres, "mariadb": MariaDB}


class Bench(ExitStack):
    def __init__(self, case, results, scale, quick, repeats, only):
        super().__init__()
        self.case, self.scale, self.quick = case, scale, quick
        self.repeats = repeats or (1 if quick else 2)
        self.slow_repeats = repeats or 1
        self.cutoff = 5 if quick else 20
        self._results, self._only = results, only
        self._servers, self._versions = {}, {}
        os.environ["PYTHONPATH"] = str(ROOT)  # The apps import `benchmarks.peers`.

    def size(self, full, least=1):
        return max(round(full * self.scale), least)

    def subjects(self, *names):
        return [name for name in names if not self._only or name in self._only]

    @contextmanager
    def cell(self, subject):
        """Gives `record(measure=sample, ...)`. A sample may be a list of them."""
        figures = defaultdict(list)

        def record(**samples):
            for measure, sample in samples.items():
                values = sample if isinstance(sample, list) else [sample]
                figures[measure] += [round(value, 5) for value in values]
            shown = (f"{key}={median(v) if isinstance(v, list) else v:g}" for key, v in samples.items())
            print("   ", *shown, flush=True)

        print(f"{self.case}: {subject}", flush=True)
        yield record
        self._results.save(self.case, subject, figures, self.scale, self._versions)

    @contextmanager
    def cluster(self, database=None):
        """A fresh Redis, and an empty database of that kind."""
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
            except Exception:
                for process in cluster.processes:
                    print(f"--- {process.name}\n{process.tail(15)}")
                raise

    def _server(self, kind):
        if kind not in self._servers:
            server = self._servers[kind] = self.enter_context(DATABASES[kind](durable=True))
            with connect(server.url_of(server.admin_database)) as connection:
                self._versions[kind] = ".".join(map(str, connection.dialect.server_version_info[:3]))
        return self._servers[kind]


def connect(url):
    return sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect()
