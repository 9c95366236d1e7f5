import pytest

from tests.support.driver import Driver
from tests.support.ports import Port


@pytest.fixture
def free_port(cleanup):
    def claim():
        port = Port()
        cleanup.callback(port.release)
        return port.number

    return claim


@pytest.fixture
def make_driver(database_url, cleanup):
    return lambda **settings: cleanup.enter_context(Driver(database_url, **settings))
