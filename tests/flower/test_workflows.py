"""A workflow's page."""

from playwright.sync_api import expect

from tests.flower.shop import dialog, expect_soon, follow, press, press_and_confirm
from tests.flower.site import NOW

FAN_OUT = {"group": [{"task": "shop.bill", "args": [number]} for number in range(40)]}
NIGHTLY = {
    "chain": [
        {
            "group": [
                {"task": "shop.extract", "args": ["eu"]},
                {"chain": [{"task": "shop.login"}, {"task": "shop.extract"}]},
            ]
        },
        FAN_OUT,
        {
            "task": "shop.merge",
            "immutable": True,
            "kwargs": {"password": "hunter2"},
            "link_error": {"task": "shop.page"},
        },
        {"task": "shop.publish"},
    ]
}


def work_until(driver, task):
    """Succeed in each step before this task's, and return its claim."""
    while messages := driver.dispatch():
        for message in messages:
            claim = driver.claim(message)
            if driver.runs.get(message.run_id).task == task:
                return claim
            driver.finish(claim, 1)
    raise AssertionError(f"{task} never became due")


def test_the_graph_is_live_marks_the_failed_step_and_resumes(site, page):
    driver = site.driver
    driver.jobs.save({"name": "nightly", "workflow": NIGHTLY})
    workflow = driver.jobs.run("nightly").id
    merging = work_until(driver, "shop.merge")
    page.goto(f"runs/{workflow}")
    expect(page.locator(".flow-box")).to_have_count(6)
    expect(page.locator(".flow-box.state-running")).to_contain_text("shop.merge")

    driver.finish(merging, ValueError("<b>no such column</b>"))
    driver.work()
    expect_soon(page, "#steps", "ValueError: <b>no such column</b>")
    expect(page.locator(".flow-box.state-failed")).to_contain_text("shop.merge")
    expect(page.locator(".flow-link_error")).to_contain_text("shop.page")
    expect(page.locator("#failed-step")).to_contain_text('"password": "********"')
    assert "hunter2" not in page.content()

    follow(page.locator(".flow-many"), "shop.bill")
    expect(page.locator("#runs tbody tr")).to_have_count(40)
    page.go_back()
    press(page, "Correct and resume")
    dialog(page).locator("[name=args]").fill('["mended"]')
    press(dialog(page), "Resume")
    page.wait_for_url(lambda url: workflow not in url)
    driver.move_to(2 * NOW)  # past Flower's clock
    merging = work_until(driver, "shop.merge")
    step = driver.runs.get(merging.header.run_id)
    assert (step.args, step.kwargs) == (["mended"], {"password": "hunter2"})

    press_and_confirm(page, "Cancel the run")
    expect_soon(page, "#steps", "cancelled")
    assert driver.runs.get(step.id).cancel_requested
