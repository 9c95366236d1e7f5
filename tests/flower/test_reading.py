"""Reading the pages in Chromium: refreshes, the keyboard, a narrow screen and hostile text."""

import re

from playwright.sync_api import expect

from tests.flower.shop import dialog, press, refresh
from tests.flower.site import escaped

HOSTILE = """"'></textarea></title></script><img src=x id=planted onerror=alert(1)>{{7*7}}{n}$&"""


def test_a_refresh_keeps_focus_and_ticks(site, page):
    site.driver.save("pay")
    first, *_ = [site.run("pay", ValueError("no")) for _ in range(3)]
    page.goto("dlq")
    rows = page.locator("#letters tbody tr")
    oldest = page.locator("#letters tbody tr", has_text=first[:8])
    # Every row has a box of the same form and a link to the same job.
    for count, control in enumerate([oldest.get_by_role("checkbox"), oldest.get_by_text("pay")], 4):
        control.focus()
        site.run("pay", ValueError("no"))
        refresh(page)
        expect(rows).to_have_count(count)
        expect(control).to_be_focused()

    oldest.get_by_role("checkbox").check()
    site.run("pay", ValueError("no"))
    refresh(page)
    expect(page.locator("#dlq-heading h1")).to_contain_text("6")
    expect(oldest.get_by_role("checkbox")).to_be_checked()
    expect(page.locator("#held-back")).to_be_visible()
    oldest.get_by_role("checkbox").uncheck()
    refresh(page)
    expect(rows).to_have_count(6)
    expect(page.locator("#held-back")).to_be_hidden()


def test_a_part_goes_on_updating_after_go_back_and_when_its_focused_row_leaves(site, page):
    site.driver.save("pay")
    first = site.run("pay", ValueError("no"))
    page.goto("dlq")
    press(page, "Discard all")
    press(dialog(page), "Go back")
    site.run("pay", ValueError("no"))
    refresh(page)
    expect(page.locator("#dlq-heading h1")).to_contain_text("2")
    expect(page.get_by_role("button", name="Discard all")).to_be_focused()

    page.get_by_label(f"Select {first[:8]}").focus()
    site.driver.dlq.discard([first])
    refresh(page)
    expect(page.locator("#letters tbody tr")).to_have_count(1)
    expect(page.locator("#letters")).to_be_focused()


def test_a_dialog_starts_fresh_also_for_what_came_by_a_refresh(site, page):
    site.driver.save("pay", args=["wrong"], kwargs={"a": 1})
    run = site.driver.jobs.run("pay")
    page.goto(f"runs/{run.id}")
    site.driver.work(ValueError("no"))
    refresh(page)
    page.get_by_label("Live").uncheck()
    press(page, "Correct and replay")
    dialog(page).locator("[name=args]").fill("[1,")
    press(dialog(page), "Replay")
    expect(page.locator(".field-error")).to_be_visible()
    press(dialog(page), "Go back")
    press(page, "Correct and replay")
    expect(dialog(page).locator("[name=args]")).to_have_value('["wrong"]')
    expect(page.locator(".field-error")).to_have_count(0)
    press(dialog(page), "Go back")

    site.driver.dlq.discard([run.id])
    press(page, "Correct and replay")
    expect(page.locator("#outcome")).to_contain_text("can no longer be done")
    expect(page.get_by_role("button", name="Correct and replay")).to_have_count(0)


def test_a_refresh_keeps_open_details_and_selected_text(site, page):
    site.driver.save("pay", retry={"attempts": 3, "delay": 1})
    run_id = site.run("pay", ValueError("first"))
    site.driver.tick(100, ValueError("second"))
    page.goto(f"runs/{run_id}")
    page.locator("#traceback-1 summary").click()
    page.locator("#traceback-2 summary").click()
    page.locator("#story p.bad").first.select_text()
    site.driver.tick(200, ValueError("third"))
    refresh(page)
    assert page.evaluate("getSelection().toString()") == "ValueError: first"

    page.evaluate("getSelection().removeAllRanges()")
    refresh(page)
    expect(page.locator("#story")).to_contain_text("third")
    assert page.locator("details").evaluate_all("all => all.map(one => one.open)") == [True, False, True]
    expect(page.locator("#traceback-2 summary")).to_be_focused()


def test_a_page_says_when_it_has_lost_contact_and_live_can_be_switched_off(site, page):
    page.clock.install()
    page.goto("jobs")
    page.route("**/jobs", lambda route: route.abort())
    page.clock.run_for(3000)
    expect(page.locator("#lost-contact")).to_contain_text("Flower is not answering. This page shows how")
    expect(page.locator("#lost-contact")).to_contain_text(re.compile(r"at \d\d:\d\d:\d\d (?![AP]M)[A-Z]{3}"))
    page.route("**/jobs", lambda route: route.fulfill(status=302, headers={"Location": "/login"}))
    refresh(page)
    expect(page.locator("#lost-contact")).to_contain_text("Your sign-in has ended.")
    page.unroute("**/jobs")
    site.driver.save("newcomer")
    page.clock.run_for(3000)
    expect(page.locator("#jobs")).to_contain_text("newcomer")
    expect(page.locator("#lost-contact")).to_be_hidden()

    page.get_by_label("Live").uncheck()
    page.reload()
    page.evaluate("() => { window.asked = 0; window.fetch = () => window.asked++ }")
    page.clock.run_for(10_000)
    assert page.evaluate("window.asked") == 0


def test_a_job_is_found_and_paused_by_keyboard_alone(site, page):
    def tab_to(control):
        for _ in range(40):
            page.keyboard.press("Tab")
            if control.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError(f"Tab never reaches {control}")

    site.driver.save("pay", every=60)
    site.driver.save("other")
    page.goto("jobs")
    tab_to(page.get_by_label("Name or task"))
    page.keyboard.type("pay\n")
    page.wait_for_url("**/jobs?search=pay*")
    tab_to(page.get_by_role("link", name="pay"))
    page.keyboard.press("Enter")
    page.wait_for_url("**/jobs/pay")
    tab_to(page.get_by_role("button", name="Pause"))
    page.keyboard.press("Enter")
    expect(dialog(page)).to_be_visible()
    page.keyboard.press("Escape")
    expect(dialog(page)).to_have_count(0)
    page.keyboard.press("Enter")
    expect(dialog(page)).to_be_visible()
    page.keyboard.type("by keyboard\n")
    expect(page.locator("#why")).to_contain_text("It is paused: by keyboard")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()


def test_hostile_text_stays_text_and_no_page_is_wider_than_a_phone(site, page):
    text = HOSTILE + "W" * 90
    site.driver.save("next")
    fields = {"args": [text], "kwargs": {text: text}, "description": text, "queue": text, "then": ["next"]}
    site.driver.save(text, every=60, task=text, **fields)
    succeeded, failed = site.run(text, text), site.run(text, ValueError(text))
    site.post(f"jobs/{escaped(text)}/pause", {"reason": text})
    page.set_viewport_size({"width": 390, "height": 800})
    name = escaped(text)
    places = ["", "jobs", f"jobs?search={name}", f"edit/{name}", f"runs?job={name}", f"runs/{succeeded}"]
    places += ["actions", f"dlq?search={name}"]
    for place in [*places, f"runs/{failed}", "dlq", f"jobs/{name}x", "docs", "projects", f"jobs/{name}"]:
        page.goto(place)
        refresh(page)
        assert page.locator("#planted").count() == 0, place
        assert place in ("docs", "projects") or "id=planted" in page.content(), place
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, place
    expect(page.locator("#why")).to_contain_text(f"It is paused: {text}")
    press(page, "Delete")
    expect(dialog(page)).to_contain_text(text)

    page.goto("dlq")
    press(page.locator("#groups"), "Discard")
    expect(dialog(page)).to_contain_text(text)

    page.goto("new")
    page.locator("[name=schedule]").fill("0 3 * * *")
    page.get_by_label("Time zone").fill("<img id=planted>")
    expect(page.locator("#preview")).to_contain_text("<img id=planted>")
