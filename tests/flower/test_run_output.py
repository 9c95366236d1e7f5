"""Progress and logs on a run's page, and who may read them."""

from playwright.sync_api import expect

from celery_tempus.model.progress import Progress
from tests.flower.shop import refresh
from tests.flower.test_reading import HOSTILE
from tests.support.outputs import report


def test_the_bar_moves_and_the_lines_follow(site, page):
    driver = site.driver
    driver.save("import", logs=True, retry={"attempts": 2, "delay": 0})
    run_id = driver.jobs.run("import").id
    report(driver, run_id, ["the first try"])
    driver.finish(driver.start(), ValueError("no"))
    driver.start()
    page.goto(f"runs/{run_id}")
    expect(page.locator("#log")).to_contain_text("Nothing has been logged.")

    for done in (100, 300):
        lines = [f"2030-01-01T00:00:00Z INFO page {number}" for number in range(done)][-199:]
        report(driver, run_id, [*lines, HOSTILE], Progress(done, 400, HOSTILE), attempt=2, total=done + 1)
        refresh(page)
        expect(page.get_by_role("progressbar")).to_have_js_property("value", done / 400)
        expect(page.locator("#progress")).to_contain_text(f"{done} of 400 {HOSTILE}")
        expect(page.locator("#log pre")).to_contain_text(f"page {done - 1}\n{HOSTILE}")
        box, text = (page.locator(part).bounding_box() for part in ("#log pre", "#log pre span"))
        assert text["y"] < box["y"] < text["y"] + text["height"] <= box["y"] + box["height"]
    expect(page.locator("#log")).to_contain_text("The last 200 of 301 lines.")
    assert site.get(f"/runs/{run_id}")["progress"]["fraction"] == 0.75

    page.get_by_role("link", name="Attempt 1").click()
    expect(page.locator("#log pre")).to_have_text("the first try")
    assert site.get(f"/runs/{run_id}/logs", attempt=1)["lines"] == ["the first try"]
