from functools import partial

import pytest
from celery import Celery

from celery_tempus import Tempus
from tests.testing.tasks import named_task


@pytest.fixture
def app():
    with Celery("shop", broker="memory://", backend="cache+memory://", set_as_current=False) as app:
        yield app


@pytest.fixture
def tempus(app):
    return Tempus(app)


@pytest.fixture
def tempus_app(tempus):
    return tempus.app


@pytest.fixture
def sandbox(tempus_sandbox):
    return tempus_sandbox


@pytest.fixture
def task(app):
    return partial(named_task, app)
