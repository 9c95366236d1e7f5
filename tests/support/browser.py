"""Playwright on the Chromium that is installed."""

import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.ports import HOST

PATIENCE_MS = 30_000
# Left to itself, Chromium looks for updates and the like. No name resolves, so it can reach only the tests.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


@contextmanager
def open_browser():
    """Playwright runs an event loop in this thread until the block ends, so use it for a module at most."""
    path = shutil.which("chromium")
    if path is None:
        pytest.skip("chromium is not on PATH.")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        with closing(browser):
            yield browser


@contextmanager
def open_page(browser, login=None, **options):
    """A page with cookies of its own. `login` is a name and a password for basic auth."""
    credentials = login and {"username": login[0], "password": login[1]}
    with closing(browser.new_context(http_credentials=credentials, **options)) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()
