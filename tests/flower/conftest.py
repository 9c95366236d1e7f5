from contextlib import ExitStack
from functools import cache

import pytest

from tests.flower.shop import watched_page
from tests.flower.site import open_site
from tests.support.browser import open_browser


@pytest.fixture(scope="package")
def shared_site(tmp_path_factory, shared_server):
    with ExitStack() as stack:

        @cache
        def start(kind):
            folder = tmp_path_factory.mktemp("site")
            url = f"sqlite:///{folder / 'store.sqlite3'}"
            if kind != "sqlite":
                url = shared_server(kind).new_database()
                stack.callback(shared_server(kind).drop_database, url)
            return stack.enter_context(open_site(folder, url))

        yield start


def _emptied(site, show_logs):
    show_logs(site.cluster.processes)
    site.empty()
    return site


@pytest.fixture
def site(shared_site, show_logs):
    return _emptied(shared_site("sqlite"), show_logs)


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def any_site(request, shared_site, show_logs):
    return _emptied(shared_site(request.param), show_logs)


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    with watched_page(browser, site.flower.url, base_url=f"{site.flower.url}/tempus/") as page:
        yield page
