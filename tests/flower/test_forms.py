"""The buttons and forms, in Chromium."""

from playwright.sync_api import expect

from tests.flower.shop import dialog, expect_soon, follow, press, press_and_confirm
from tests.support.driver import offsets

BIG = 2**63 - 1
SECRETS = {"token": "hunter2", "id": BIG, "ratio": 1.0, "dsn": "redis://me:hunter2@cache/0"}


def test_pause_resume_backfill_run_and_cancel(site, page):
    site.driver.save("report", schedule="*/10 * * * *")
    page.goto("jobs/report")
    press(page, "Pause")
    expect(dialog(page)).to_contain_text("go on, with their retries")
    press(dialog(page), "Pause")
    expect(page.locator("#why")).to_contain_text("It is paused")
    press(page, "Resume")
    expect(page.locator("#outcome")).to_have_text("The job is resumed.")
    assert not site.driver.jobs.get("report").paused

    press(page, "Backfill")
    dialog(page).get_by_label("From").fill("2030-01-01T00:30")
    dialog(page).get_by_label("To").fill("2030-01-01T00:10")
    expect(dialog(page)).to_contain_text("end is before its start")
    expect(dialog(page).get_by_role("button", name="Backfill")).to_be_disabled()
    dialog(page).get_by_label("To").fill("2030-01-01T00:50")
    expect(dialog(page)).to_contain_text("This makes 3 runs.")
    press(dialog(page), "Backfill")
    expect(page.locator("#outcome")).to_have_text("Runs made: 3")
    assert offsets(site.driver.history(state="pending")) == [1800, 2400, 3000]
    press(page, "Cancel waiting runs")
    expect(dialog(page)).to_contain_text("Cancel 3 runs?")
    press(dialog(page), "Go back")

    press(page, "Delete")
    press(dialog(page), "Go back")
    press_and_confirm(page, "Run now")
    expect(page.locator("#run-heading")).to_contain_text("pending")
    press_and_confirm(page, "Cancel the run")
    expect(page.locator("#story")).to_contain_text("Cancelled by ana.")
    follow(page, "report")
    for action in ("paused", "resumed", "backfilled", "ran now", "cancelled"):
        expect(page.locator("#actions")).to_contain_text(f"ana {action}")


def test_a_replay_with_corrected_arguments_keeps_secrets_and_digits(site, page):
    site.driver.save("pay", args=["wrong"], kwargs=SECRETS)
    page.goto(f"runs/{site.run('pay', ValueError('no such card'))}")
    press(page, "Correct and replay")
    dialog(page).locator("[name=args]").fill('["right"]')
    press(dialog(page), "Replay")
    expect(page.locator("#story")).to_contain_text("by a replay")
    site.driver.move_to(86_400)
    (replay,) = site.driver.work("paid")
    assert (list(replay.args), replay.kwargs) == (["right"], SECRETS)
    expect_soon(page, "#run-heading", "succeeded")


def test_a_limit_is_set_and_reset(site, page):
    site.driver.save("held", limits={"name": "a/<b>", "concurrency": 0})
    run = site.driver.jobs.run("held")
    site.driver.dispatch()
    page.goto(f"runs/{run.id}")
    expect(page.locator("#story")).to_contain_text("the limit 'a/<b>', at place 1")
    follow(page, "Limits")
    press(page, "Edit")
    dialog(page).get_by_label("At once").fill("3")
    dialog(page).get_by_label("Rate").fill("fast")
    press(dialog(page), "Save")
    expect(page.locator("[name=rate] + .field-error")).to_contain_text("not a rate")
    dialog(page).get_by_label("Rate").fill("")
    press(dialog(page), "Save")
    expect_soon(page, "#limits", "declared: 0")
    assert site.driver.tempus.limits.get("a/<b>").concurrency == 3
    press_and_confirm(page, "Reset")
    expect(page.locator("#limits")).not_to_contain_text("declared")
