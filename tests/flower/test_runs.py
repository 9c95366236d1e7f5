"""A run's page, cancelling in bulk, and the record of actions."""

import re
from html import unescape

from playwright.sync_api import expect

from tests.flower.shop import dialog, follow, press
from tests.flower.site import NOW, ok
from tests.support.driver import at


def story(site, run_id):
    html = site.page(f"/runs/{run_id}").partition('id="story"')[2]
    return unescape(re.sub(r"<.*?>", "", html))


def test_a_waiting_run_says_why_in_the_zone_of_its_job(site):
    driver = site.driver
    driver.save("pay", timezone="Asia/Tokyo", overlap="queue", retry={"attempts": 2, "delay": "1h"})
    driver.move_to(NOW + 7200)
    retried = site.run("pay", ValueError("no"))
    behind = driver.jobs.run("pay").id
    driver.dispatch()
    site.post("jobs", {"name": "mail", "task": "work"})
    (queued,) = site.post("jobs/mail/run")["ids"]
    assert "waits for beat to send it" in story(site, queued)
    assert "No beat is running" in story(site, queued)
    driver.dispatch()

    assert re.search(r"not due until Jan 1, 2030 1\d:\d\d:\d\d JST", story(site, retried))
    assert re.search(r"the next is due at Jan 1, 2030 \S+ JST", story(site, retried))
    assert "UTC" not in site.page(f"/runs/{retried}")
    assert "waits for an earlier run to end" in story(site, behind)
    assert site.get(f"runs/{queued}")["why"] == ["It waits in the queue celery, which has no worker."]


def test_a_cancel_that_came_too_late_says_so(site):
    site.driver.save("pay")
    run = site.driver.jobs.run("pay")
    claimant = site.driver.start()
    site.post(f"runs/{run.id}/cancel")
    assert "It has been asked to stop." in story(site, run.id)
    site.driver.finish(claimant, '{"total":10.50,"ids":[9007199254740993],"none":[],"a":"{x,\\"y\\"}"}')
    told = story(site, run.id)
    assert "came too late" in told
    assert "asked to stop" not in told
    assert (
        '{\n  "total": 10.50,\n  "ids": [\n    9007199254740993\n  ],\n  "none": [],\n  "a": "{x,\\"y\\"}"\n}'
        in told
    )


def test_an_http_reply_is_shown_as_its_body(site):
    site.driver.save("hook", task="tempus.http", kwargs={"url": "https://shop.test/"})
    for body, shown in {
        '{"ok":true}': '{\n  "ok": true\n}',
        '<p>"a"\nb': '<p>"a"\nb',
        "[" * 5000: "[[[",
    }.items():
        assert f"status: 200\n\n{shown}" in story(site, site.run("hook", {"status": 200, "body": body}))
    assert '200 {"ok":true}' in unescape(site.page("/runs"))


def test_a_bulk_cancel_takes_only_what_was_counted_and_still_matches(any_site):
    site, driver = any_site, any_site.driver
    driver.save("pay", overlap="allow", retry={"attempts": 2, "delay": "1h"})
    driver.save("other")
    retried, running = (driver.jobs.run("pay").id for _ in range(2))
    first, _ = map(driver.claim, driver.dispatch())
    started = driver.jobs.run("pay").id
    (ticket,) = driver.dispatch()
    waiting = [driver.jobs.run("pay").id for _ in range(2)]
    other = driver.jobs.run("other").id
    choice = {"job": "pay", "state": ["pending", "queued"]}
    counted = site.get("runs/unfinished", **choice)
    assert counted["number"] == 3

    driver.finish(first, ValueError())
    driver.claim(ticket)
    later = driver.jobs.run("pay").id
    done = site.post("runs/cancel", {**choice, "counted": counted["counted"]})["done"]
    assert done == dict.fromkeys(waiting, "cancelled")

    for unclear in ({}, {"by": "planned"}, {"job": ""}, {"state": ["failed"]}):
        ok(site.api.post("runs/cancel", json=unclear), 422)
    assert site.post("runs/cancel", {"job": "pay"})["done"] == {
        **dict.fromkeys((retried, later), "cancelled"),
        **dict.fromkeys((running, started), "asked to stop"),
    }
    assert [*site.post("runs/cancel", {"all": True})["done"]] == [other]


def test_a_wrong_backfill_is_found_cancelled_and_recorded_as_one_action(site, page):
    site.driver.save("report", schedule="@daily")
    site.driver.jobs.backfill("report", at(-449 * 86_400), at(0))
    by_hand = site.driver.jobs.run("report").id
    page.goto("runs?job=report")
    page.locator("[name=by]").select_option("Planned")
    page.get_by_label("To (UTC)").fill("2029-12-31T12:00")
    press(page, "Filter")
    page.wait_for_url("**by=planned**")
    press(page, "Cancel unfinished runs")
    for text in ("Cancel 449 runs?", "report", "2029-12-31 12:00"):
        expect(dialog(page)).to_contain_text(text)
    press(dialog(page), "Cancel the runs")
    expect(page.locator("#outcome")).to_contain_text("449")
    assert [run.id for run in site.driver.history(state="pending")][1:] == [by_hand]

    follow(page, "Actions")
    expect(page.locator("#actions li")).to_have_text([re.compile(r"ana\s+cancelled\s+449 runs ·\s+report")])


def test_the_record_of_actions_is_filtered_and_paged(any_site):
    site = any_site
    for name in ("shop/a", "shop/b", "other"):
        site.driver.save(name)
        site.post(f"jobs/{name}/run")
    site.post("jobs/other/pause")
    site.post("runs/cancel", {"job": "other"})
    site.post("runs/cancel", {"all": True})

    def listed(**query):
        return [
            (each["action"], each["job"], each["runs"]) for each in site.walk("actions", limit=2, **query)
        ]

    assert listed(action="cancelled") == [("cancelled", "shop/", 2), ("cancelled", "other", 1)]
    assert [action for action, *_ in listed(job="other")] == ["cancelled", "paused", "ran"]
    assert [job for _, job, _ in listed(job="shop/")] == ["shop/", "shop/b", "shop/a"]
    assert len(listed(actor="AN", since="2030-01-01")) == 6
    assert listed(actor="%") == listed(until="2030-01-01") == []
    assert "No action matches." in site.page("/actions", actor="bob")
