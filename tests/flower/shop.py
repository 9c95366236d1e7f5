"""Real beat, worker and Flower, and the steps that a person takes in the browser."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.flower.site import LOGIN
from tests.support.browser import open_page
from tests.support.waiting import wait_for

TASKS = """
@app.task(name="charge")
def charge(card="good", **details):
    if card != "good" and not os.path.exists(f"released/{card}"):
        raise ValueError(f"{card} was declined")
    return f"{card} was charged"

"""


@contextmanager
def watched_page(browser, url, **options):
    """Fails at its end if a page logged an error, raised an alert or asked another origin for anything."""
    faults = []

    def logged(message):
        # Chromium logs each refused or failed request, and some tests cause those. No file may be missing.
        is_refusal = "Failed to load resource" in message.text and "/static/" not in message.location["url"]
        if message.type == "error" and not is_refusal:
            faults.append(message.text)

    def asked(request):
        if urlsplit(request.url).netloc not in ("", urlsplit(url).netloc):
            faults.append(request.url)

    with open_page(browser, LOGIN, **options) as page:
        page.on("console", logged)
        page.on("request", asked)
        page.on(
            "response", lambda reply: reply.status >= 500 and faults.append(f"{reply.status} {reply.url}")
        )
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page
    assert faults == []


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def follow(place, name):
    place.get_by_role("link", name=name, exact=True).first.click()


def dialog(page):
    return page.locator("dialog[open]")


def press_and_confirm(page, name, place=None):
    press(place or page, name)
    press(dialog(page), name)


def refresh(page):
    """What the page does by itself every three seconds."""
    page.wait_for_load_state()
    page.evaluate("tempusLive.refresh()")


def expect_soon(page, selector, text):
    """Like `to_contain_text`, with refreshes as quick as they can be."""

    def is_there():
        refresh(page)
        return text in page.locator(selector).inner_text()

    expect(page.locator(selector)).to_be_visible()
    wait_for(is_there, f"{text!r} in {selector}")
