import pytest

from tests.scheduler.conftest import start_beat
from tests.support.driver import Driver

__all__ = ["start_beat"]


@pytest.fixture
def pair(database_url, cleanup):
    """Two processes on one store and one manual clock."""
    first = cleanup.enter_context(Driver(database_url))
    first.store.migrate()
    return first, cleanup.enter_context(Driver(database_url, first.clock))
