from contextlib import ExitStack

import pytest

from tests.admin.site import Site
from tests.support.cluster import Cluster
from tests.support.servers import Redis


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        broker = stack.enter_context(Redis()).new_broker()
        cluster = stack.enter_context(Cluster(folder, broker, f"sqlite:///{folder / 'store.sqlite3'}"))
        yield Site(cluster, stack)


@pytest.fixture
def site(shared_site, show_logs):
    show_logs(shared_site.cluster.processes)
    shared_site.restore()
    return shared_site
