import os
from contextlib import ExitStack
from functools import cache
from importlib.metadata import version
from itertools import count

import pytest
from hypothesis import HealthCheck, settings
from packaging.requirements import Requirement

from tests.scheduler.stepping import SteppedBeat
from tests.support.cluster import Cluster
from tests.support.driver import Driver, ManualClock
from tests.support.history import NO_HISTORY
from tests.support.process import SETTING_PREFIXES
from tests.support.servers import MariaDB, MissingBinary, Postgres, RabbitMQ, Redis

SERVERS = {"redis": Redis, "rabbitmq": RabbitMQ, "postgresql": Postgres, "mariadb": MariaDB}
PROCESS_LISTS = pytest.StashKey[list]()

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_configure():
    # These would override a test's own settings, and could point it at real servers.
    for name in [name for name in os.environ if name.startswith(SETTING_PREFIXES)]:
        del os.environ[name]


def pytest_collection_modifyitems(config, items):
    """Leave out a test of what an installed release lacks, since a skip would fail under CI."""
    left_out = [item for item in items if not all(map(_is_met, item.iter_markers("needs")))]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def _is_met(marker):
    requirement = Requirement(*marker.args)
    return version(requirement.name) in requirement.specifier


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if not (report.skipped and NO_HISTORY in str(report.longrepr)):  # CI may check out a single commit
        _refuse_skip_under_ci(report)
    if report.failed:
        for processes in item.stash.get(PROCESS_LISTS, []):
            report.sections += [(f"log of {process.name}", process.tail()) for process in processes]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    _refuse_skip_under_ci(report)
    return report


def _refuse_skip_under_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip under CI. {report.longrepr[2]}"


def _start(kind, stack):
    try:
        return stack.enter_context(SERVERS[kind]())
    except MissingBinary as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def shared_server():
    """`shared_server(kind)`: one server for all tests of this process, started at first use."""
    with ExitStack() as stack:
        yield cache(lambda kind: _start(kind, stack))


@pytest.fixture
def cleanup():
    """An `ExitStack` that unwinds after the test."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def private_server(cleanup):
    """`private_server(kind)`: a server that the test may stop, kill or freeze."""
    return lambda kind: _start(kind, cleanup)


@pytest.fixture
def redis_server(private_server):
    return private_server("redis")


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def database_url(request, tmp_path, shared_server, cleanup):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'store.sqlite3'}"
    server = shared_server(request.param)
    url = server.new_database()
    cleanup.callback(server.drop_database, url)
    return url


@pytest.fixture
def show_logs(request):
    """`show_logs(processes)`: if the test fails, report the logs of those then in the list."""
    return request.node.stash.setdefault(PROCESS_LISTS, []).append


@pytest.fixture
def make_cluster(tmp_path, shared_server, private_server, cleanup, show_logs):
    numbers = count(1)

    def make(broker="redis", database="sqlite", private=False):
        folder = tmp_path / f"cluster{next(numbers)}"
        server = private_server if private else shared_server
        # Redis is never shared, since its pub/sub channels span all its databases.
        broker_server = private_server(broker) if broker == "redis" else server(broker)
        if database == "sqlite":
            database_server, url = None, f"sqlite:///{folder / 'store.sqlite3'}"
        else:
            database_server = server(database)
            url = database_server.new_database()
            if not private:
                cleanup.callback(database_server.drop_database, url)
        cluster = Cluster(folder, broker_server.new_broker(), url, broker_server, database_server)
        show_logs(cluster.processes)
        return cleanup.enter_context(cluster)

    return make


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


@pytest.fixture
def make_driver(database_url, cleanup):
    """`make_driver(**settings)`: one more client of the test's database, on the same clock."""
    clock = ManualClock()
    return lambda **settings: cleanup.enter_context(Driver(database_url, clock, **settings))


@pytest.fixture
def driver(make_driver):
    return make_driver()


@pytest.fixture
def start_beat(cluster, cleanup):
    """`start_beat(entries, **conf)`: a replica in this process, which has taken its first steps."""

    def start(entries=None, on=cluster, name="shop", **conf):
        beat = SteppedBeat(on, entries or {}, conf, name)
        cleanup.callback(beat.stop)
        beat.work()
        return beat

    return start
