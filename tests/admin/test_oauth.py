"""Signing in and out through a provider in Chromium, and what an open page does when the sign-in ends."""

import time

import pytest
from playwright.sync_api import expect
from tornado.web import create_signed_value

from tests.admin.oauth_provider import Provider
from tests.admin.site import API
from tests.cli.terminal import Terminal
from tests.flower.shop import dialog, follow, press, refresh
from tests.support.browser import open_browser, open_page
from tests.support.flower import start_flower

COOKIE_SECRET = "only for this test"
DENIZ = "deniz@example.com"
DAY = 86_400


@pytest.fixture(scope="module")
def provider(shared_site):
    with Provider() as provider:
        options = (*provider.options, f"--cookie_secret={COOKIE_SECRET}")
        flower = start_flower(shared_site.cluster, *options, env=provider.env)
        provider.flower = flower.url
        yield provider
        flower.process.kill()


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(site, provider, browser):
    """Deniz administers `billing`, has signed in, and has its page open."""
    Terminal(site.cluster.database_url)(f"projects grant billing {DENIZ} admin")
    provider.person = DENIZ
    provider.requests.clear()
    with open_page(browser, base_url=f"{provider.flower}/") as page:
        page.goto("tempus")
        follow(page, "Projects")
        yield page


def statuses(page):
    paths = (f"{API[1:]}/jobs/billing/invoices", "tempus/jobs/billing/invoices", "tasks")
    return [page.request.get(path, max_redirects=0).status for path in paths]


def test_whoever_the_provider_names_has_their_role_and_no_more(site, provider, page):
    assert [path.partition("?")[0] for path in provider.paths] == [
        "/v1/authorize",
        "/v1/token",
        "/v1/userinfo",
    ]
    assert statuses(page) == [200, 200, 403]
    assert site.world.leaks_in(page.content()) == []
    press(page, "New key")
    press(dialog(page), "Close")
    expect(page.get_by_role("listitem").filter(has_text="tempus_").last).to_contain_text(DENIZ)

    for person, expected in {"sam@example.com": [404, 404, 403], "eve@other.test": [401, 302, 302]}.items():
        page.context.clear_cookies()
        provider.person = person
        page.goto("tempus")
        assert statuses(page) == expected
        assert (f"signed in as {person}, who has no role" in page.content()) == (404 in expected)


@pytest.mark.needs("flower>=2.2")
def test_a_member_can_sign_out(page):
    page.get_by_role("link", name=f"Log out {DENIZ}").click()
    expect(page.get_by_role("heading")).to_contain_text("logged out")
    assert statuses(page) == [401, 302, 302]


def test_a_page_whose_sign_in_has_expired_says_so_and_keeps_what_was_typed(site, provider, page):
    def signed_in(days_ago):
        (cookie,) = [each for each in page.context.cookies() if each["name"] == "user"]
        value = create_signed_value(COOKIE_SECRET, "user", DENIZ, clock=lambda: time.time() - days_ago * DAY)
        page.context.add_cookies([{**cookie, "value": value.decode()}])

    signed_in(days_ago=29)
    press(page, "Give a role")
    dialog(page).locator("[name=person]").fill("sam")
    signed_in(days_ago=32)
    assert statuses(page) == [401, 302, 302]
    press(dialog(page), "Save")
    expect(dialog(page)).to_contain_text("You are not signed in, or no longer")
    provider.requests.clear()
    refresh(page)
    expect(page.locator("#lost-contact")).to_contain_text("Your sign-in has ended")
    # A refresh that followed the login's redirect would replace the state of a sign-in in another tab.
    assert "oauth_state" not in [cookie["name"] for cookie in page.context.cookies()]
    assert (provider.requests, site.get("stranger", f"{API}/projects").json()) == ([], [])

    page.context.new_page().goto("tempus")
    page.bring_to_front()
    press(dialog(page), "Save")
    expect(page.get_by_role("listitem").filter(has_text="sam")).to_contain_text("reader")
    expect(page.locator("#lost-contact")).to_be_hidden()
