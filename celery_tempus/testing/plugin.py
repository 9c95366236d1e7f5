"""The pytest plugin. It imports nothing until a test asks for its fixture."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from celery import Celery

    from celery_tempus.testing.sandbox import Sandbox


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tempus(start=None, database_url=None): options of tempus_sandbox")


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef: Any, request: pytest.FixtureRequest) -> None:
    # A worker keeps the store and broker that it boots with, whatever the order of the test's arguments.
    if fixturedef.argname == "celery_worker" and "tempus_sandbox" in request.fixturenames:
        request.getfixturevalue("tempus_sandbox")


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    # Loaded once a test under pytest-django has used the store. One that needs no database is no TestCase.
    if django_tests := sys.modules.get("celery_tempus.db.django.testing"):
        django_tests.end_test(getattr(item, "cls", None))


@pytest.fixture
def tempus_app(request: pytest.FixtureRequest) -> Celery:
    """The Celery app that `tempus_sandbox` takes over. Override this to return yours."""
    if "celery_app" not in request.fixturenames:
        pytest.fail(
            "tempus_sandbox needs your Celery app. In conftest.py, define a fixture "
            "named tempus_app that returns it.",
            pytrace=False,
        )
    return request.getfixturevalue("celery_app")


@pytest.fixture
def tempus_sandbox(request: pytest.FixtureRequest, tempus_app: Celery) -> Iterator[Sandbox]:
    """Puts `tempus_app` on an in-memory store and a manual clock: `tempus_sandbox.advance("3d")`."""
    from celery_tempus.testing.sandbox import Sandbox

    marks = list(request.node.iter_markers("tempus"))[::-1]
    if any(mark.args for mark in marks):
        pytest.fail("The tempus marker takes only keywords, such as start=.", pytrace=False)
    options = {name: value for mark in marks for name, value in mark.kwargs.items()}
    with Sandbox(tempus_app, **options) as sandbox:
        yield sandbox
