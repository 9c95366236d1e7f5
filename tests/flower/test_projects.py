"""The pages of projects and limits in Chromium, while a colleague works too."""

import pytest
from playwright.sync_api import expect

from celery_tempus.engine.access import projects
from celery_tempus.model.access import Grant
from tests.flower.shop import dialog, expect_soon, follow, press
from tests.flower.site import LOGIN, client


@pytest.fixture
def billing(site, page):
    site.post("projects", {"name": "billing", "tasks": ["work"], "concurrency": 1})
    page.goto("projects")
    return page.get_by_role("region", name="billing")


def settings(site):
    return {each["settings"]["name"]: each["settings"] for each in site.get("projects")}


def set_administrator(site, is_one):
    site.driver.store.write(
        projects.set_member, projects.EVERYWHERE, LOGIN[0], Grant("admin") if is_one else None
    )


def field(page, name):
    return dialog(page).locator(f"[name={name}]")


def test_an_edit_starts_from_the_latest_values_and_undoes_nobodys(site, page, billing):
    site.post("projects", {"name": "billing", "concurrency": 2})
    press(billing, "Edit")
    expect(dialog(page).get_by_role("heading")).to_have_text("Edit billing")
    expect(field(page, "concurrency")).to_have_value("2")
    field(page, "env").fill("MINE")
    field(page, "rate").fill("1/m")

    site.post("projects", {"name": "billing", "concurrency": 3, "rate": "9/m"})
    press(dialog(page), "Save")
    expect(dialog(page)).to_contain_text("Someone else has changed this to: 9/m")
    expect(dialog(page)).to_contain_text("has been changed meanwhile. Nothing was saved.")
    assert [field(page, name).input_value() for name in ("env", "rate", "concurrency")] == [
        "MINE",
        "1/m",
        "3",
    ]
    assert settings(site)["billing"]["env"] == []
    press(dialog(page), "Save")
    expect(billing).to_contain_text("MINE")
    assert [settings(site)["billing"][name] for name in ("rate", "concurrency")] == ["1/m", 3]

    press(billing, "Edit")
    field(page, "env").fill("TYPED")
    site.post("projects/billing/delete")
    press(dialog(page), "Save")
    expect(dialog(page)).to_contain_text("has been deleted meanwhile")
    assert (field(page, "env").input_value(), settings(site)) == ("TYPED", {})


def test_a_save_that_pauses_jobs_asks_first_and_the_count_leads_to_its_own_jobs(site, page, billing):
    site.driver.save("billing/invoices")
    site.driver.save("ebilling/other")
    press(billing, "Edit")
    field(page, "tasks").fill("other")
    question = page.locator("#confirm")
    for answer, is_paused in (("Go back", False), ("Save", True)):
        press(page.locator("#project-billing[open]"), "Save")
        expect(question).to_contain_text(
            "will be paused, because their task is no longer allowed: 1 (billing/invoices)"
        )
        assert not site.driver.jobs.get("billing/invoices").paused
        press(question, answer)
        expect(dialog(page)).to_have_count(0 if is_paused else 1)
    expect(page.locator("#outcome")).to_contain_text("Jobs paused")
    assert site.driver.jobs.get("billing/invoices").paused
    follow(billing, "1 job")
    expect(page.get_by_role("link", name="billing/invoices")).to_be_visible()
    expect(page.get_by_label("Name starts with")).to_have_value("billing/")
    assert "ebilling" not in page.content()


def test_roles_are_given_only_when_they_count_and_each_from_a_fresh_dialog(site, page, billing):
    expect(billing.get_by_role("button", name="Give a role")).to_be_disabled()
    expect(page.locator("#projects")).to_contain_text("tempus admins add")
    set_administrator(site, True)
    site.post("projects", {"name": "shipping"})
    expect_soon(page, "#projects", "shipping")
    shipping = page.get_by_role("region", name="shipping")
    for person, role in (("adam", "admin"), ("rita", None)):
        press(shipping, "Give a role")
        expect(dialog(page).get_by_role("heading")).to_have_text("Give a role in shipping")
        assert (field(page, "person").input_value(), field(page, "role").input_value()) == ("", "reader")
        field(page, "person").fill(person)
        if role:
            field(page, "role").select_option(role)
        press(dialog(page), "Save")
        expect(shipping).to_contain_text(person)
    expect(shipping).to_contain_text("sees no arguments")

    set_administrator(site, False)
    expect_soon(page, "[aria-label=shipping]", "may do everything")
    expect(shipping).not_to_contain_text("sees no arguments")


def test_a_key_is_copied_and_named_when_it_is_replaced_or_ended(site, page, billing):
    def copy_key():
        expect(dialog(page).get_by_role("heading")).to_have_text("The new key of billing")
        press(dialog(page), "Copy")
        expect(dialog(page)).to_contain_text("Copied")
        press(dialog(page), "Close")
        return page.evaluate("navigator.clipboard.readText()")

    def works(key):
        with client(site.api.base_url, None, headers={"Authorization": f"Bearer {key}"}) as api:
            return api.get("jobs").is_success

    page.context.grant_permissions(["clipboard-read"])
    press(billing, "New key")
    first = copy_key()
    press(billing, "Rotate")
    expect(dialog(page)).to_contain_text(f"Replace the key {first[:20]}… of billing?")
    press(dialog(page), "Rotate")
    second = copy_key()
    assert (works(first), works(second), first != second) == (True, True, True)
    old = billing.get_by_role("listitem").filter(has_text=first[:20])
    expect(old.get_by_role("button")).to_have_text(["Revoke"])
    press(old, "Revoke")
    expect(dialog(page)).to_contain_text(f"End the key {first[:20]}… of billing?")
    press(dialog(page), "Revoke")
    expect(old).to_have_count(0)
    assert (works(first), works(second)) == (False, True)


def test_a_limit_is_changed_and_reset_only_as_it_was_seen(site, page):
    limits, name = site.driver.tempus.limits, "project:late"
    page.goto("limits")
    site.post("projects", {"name": "late", "concurrency": 1, "rate": "1/m"})
    expect_soon(page, "#limits", name)
    row = page.get_by_role("row").filter(has_text=name)
    press(row, "Edit")
    expect(field(page, "rate")).to_have_value("1/m")
    field(page, "concurrency").fill("5")
    limits.set(name, concurrency=0)
    press(dialog(page), "Save")
    expect(dialog(page)).to_contain_text("Someone else has changed this to: 0")
    assert (field(page, "concurrency").input_value(), limits.get(name).concurrency) == ("5", 0)
    press(dialog(page), "Save")
    expect(row).to_contain_text("5 declared: 1")

    press(row, "Reset")
    expect(dialog(page)).to_contain_text("At once: 1 · Rate: 1/m")
    site.post("projects", {"name": "late", "concurrency": 1, "rate": "2/m"})
    press(dialog(page), "Reset")
    expect(page.locator("#outcome")).to_contain_text("has been changed meanwhile")
    # The rate was not edited, so it still follows its declaration.
    assert (limits.get(name).concurrency, limits.get(name).rate) == (5, "2/m")
    page.goto("projects")
    expect(page.get_by_role("region", name="late")).to_contain_text("5 declared: 1")
