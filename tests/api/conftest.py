import pytest
from sqlalchemy import create_engine


@pytest.fixture
def engine(driver, cleanup):
    """An application's own engine, on the store's database."""
    driver.store.migrate()
    engine = create_engine(driver.store.connections.url)
    cleanup.callback(engine.dispose)
    return engine
