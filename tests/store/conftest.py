import pytest

from tests.support.driver import Driver, ManualClock


@pytest.fixture
def make_driver(database_url, cleanup):
    """`make_driver(**settings)`: one more client of the test's database, on the same clock."""
    clock = ManualClock()
    return lambda **settings: cleanup.enter_context(Driver(database_url, clock, **settings))


@pytest.fixture
def driver(make_driver):
    return make_driver()
