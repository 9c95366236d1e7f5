from contextlib import closing

import pytest

from tests.support.cluster import Cluster
from tests.support.servers import Redis
from tests.worker.shop import Shop


@pytest.fixture(scope="package")
def _running_shop(tmp_path_factory, shared_server):
    folder = tmp_path_factory.mktemp("shop")
    database = shared_server("postgresql")
    shared_server("redis")  # skips if it is not installed
    with (
        Redis() as redis,
        Cluster(folder, redis.new_broker(), database.new_database()) as cluster,
        closing(Shop(cluster)) as shop,
    ):
        cluster.beat()
        cluster.worker(concurrency=4)
        yield shop


@pytest.fixture
def shop(_running_shop, show_logs):
    """One beat and one prefork worker, shared by the tests that harm neither."""
    show_logs(_running_shop.cluster.processes)
    return _running_shop


@pytest.fixture
def make_shop(cluster, cleanup):
    """`make_shop(**conf)`: a shop for this test alone, with no process started."""
    return lambda **conf: cleanup.enter_context(closing(Shop(cluster, **conf)))
