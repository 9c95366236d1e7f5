"""The buttons and forms, in Chromium."""

import re

from playwright.sync_api import expect

from tests.flower.shop import dialog, expect_soon, follow, press, press_and_confirm
from tests.support.driver import offsets

BIG = 2**63 - 1
SECRETS = {"token": "hunter2", "id": BIG, "ratio": 1.0, "dsn": "redis://me:hunter2@cache/0"}


def test_editing_changes_only_what_was_edited(site, page):
    site.driver.save("next")
    rich = {"args": [BIG], "kwargs": SECRETS, "timeout": 0.5, "overlap": "queue", "catch_up": "none"}
    rich |= {"retry": {"attempts": 3}, "then": ["next"], "description": "one\ntwo", "paused": True}
    rich |= {"calendar": {"country": "US", "roll": "next"}, "deadline": "4h", "alert_after_failures": 2}
    schedules = [
        {"every": 1_000_000.5},
        {"rrule": "DTSTART:20300107T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2"},
        {"at": "2031-01-01T09:00:00+03:00"},
        ["0 3 * * *", {"cron": "0 4 * * *", "timezone": "Asia/Tokyo"}],
    ]
    for schedule in schedules:
        before = site.driver.save("rich", schedule=schedule, timezone="Europe/Paris", **rich)
        page.goto("edit/rich")
        assert "hunter2" not in page.content()
        expect(page.locator("#preview")).to_contain_text("or the next business day")
        page.get_by_label("Queue", exact=True).fill("slow")
        press(page, "Save")
        expect(page.locator("#definition")).to_contain_text("slow")
        after = site.driver.jobs.get("rich")
        assert after.to_data() == {**before.to_data(), "queue": "slow"}
        assert (repr(after.kwargs), after.next_run_at) == (repr(before.kwargs), before.next_run_at)


def test_the_form_says_what_is_wrong_and_where(site, page):
    site.driver.save("taken")
    page.goto("new")
    press(page, "Save")
    expect(page.locator("[name=name] + .field-error")).to_be_visible()
    page.get_by_label("Name").fill("taken")
    page.get_by_label("Task").fill("work")
    for field, text, message in [
        ("args", "[1,", "not valid JSON"),
        ("kwargs", "[1]", "."),
        ("timezone", "Europe/Pari", "Europe/Pari"),
        ("timeout", "soon", "soon"),
        ("others", '{"retry": {"attempts": 0}}', "retry: "),
        ("others", "[1]", "not valid JSON"),
    ]:
        page.locator(f"[name={field}]").fill(text)
        press(page, "Save")
        expect(page.locator(f"[name={field}] + .field-error")).to_contain_text(re.compile(message))
        expect(page.locator(".field-error")).to_have_count(1)
        page.locator(f"[name={field}]").clear()
    press(page, "Save")
    expect(page.locator(".form-error")).to_contain_text("There is already a job named 'taken'")
    page.route("**/api/v1/**", lambda route: route.abort())
    press(page, "Save")
    expect(page.locator(".form-error")).to_contain_text("may or may not have been made")


def test_pause_resume_backfill_run_and_cancel(site, page):
    site.driver.save("report", schedule="*/10 * * * *")
    page.goto("jobs/report")
    press_and_confirm(page, "Pause")
    expect(page.locator("#why")).to_contain_text("It is paused")
    press(page, "Resume")
    expect(page.locator("#outcome")).to_have_text("The job is resumed.")
    assert not site.driver.jobs.get("report").paused

    press(page, "Backfill")
    dialog(page).get_by_label("From").fill("2030-01-01T00:30")
    dialog(page).get_by_label("To").fill("2030-01-01T00:10")
    press(dialog(page), "Backfill")
    expect(dialog(page).get_by_role("alert")).to_be_visible()
    dialog(page).get_by_label("To").fill("2030-01-01T00:50")
    press(dialog(page), "Backfill")
    expect(page.locator("#outcome")).to_have_text("Runs made: 3")
    assert offsets(site.driver.history(state="pending")) == [1800, 2400, 3000]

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
