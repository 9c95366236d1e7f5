import pytest

from tests.support.driver import Driver


@pytest.fixture
def pair(database_url, cleanup):
    """Two processes on one store and one manual clock."""
    first = cleanup.enter_context(Driver(database_url))
    first.store.migrate()
    return first, cleanup.enter_context(Driver(database_url, first.clock))
