"""The form that adds and edits a job, in Chromium."""

from playwright.sync_api import expect

from celery_tempus import Calendar, Limit, Link, Retry
from celery_tempus.admin.job_fields import sections
from celery_tempus.engine.access import projects
from celery_tempus.model.access import Grant
from celery_tempus.model.http_call import HttpCall
from celery_tempus.model.job import JOB_FIELDS
from tests.flower.shop import dialog, follow, press
from tests.flower.site import LOGIN

BIG = 2**63 - 1
SECRETS = {"token": "hunter2", "2": BIG, "1": 1.0, "odd": float("inf"), "dsn": "redis://me:hunter2@cache/0"}
RICH = {
    "timezone": "Europe/Paris",
    "starts_at": "2030-01-01T00:30:15+03:00",
    "timeout": 0.5,
    "overlap": "queue",
    "retry": {"delays": [1, "1h"], "jitter": False, "on": ["KeyError"]},
    "then": [{"job": "next", "on": "always", "delay": 90, "pass_result": True}],
    "limits": [{"name": "bank", "concurrency": 0, "per": ["a"]}],
    "description": "\none\r\ntwo ",
    "tags": ["a, b"],
    "paused": True,
    "calendar": {"country": "US", "roll": "next", "weekend": []},
    "deadline": "4h",
}
STEPS = [{"task": "a", "kwargs": {"password": "hunter2", "a": 1}}, {"task": "b", "kwargs": {"a": 1}}]
CALL = {"url": "https://shop.test/?token=hunter2", "method": "put", "body": {"password": "hunter2"}}
CALL["headers"] = {"Authorization": {"env": "KEY", "prefix": "Bearer "}, "X-Tries": 3}


def field(page, name):
    return page.locator(f'[name="{name}"]')


def fill(page, values):
    for name, text in values.items():
        field(page, name).fill(text)


def open_sections(page):
    expect(page.locator("#preview")).not_to_be_empty()  # its script has run
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")


def add_row(page, name, values):
    press(field(page, name), "Add")
    row = field(page, name).locator(".field-row").last
    for label, text in values.items():
        row.get_by_label(label, exact=True).fill(text)
    return row


def save(page):
    press(page, "Save")
    expect(page.locator("#definition")).to_be_visible()


def test_every_field_of_a_job_has_a_control():
    fields = {field.path: field for section in sections(str).values() for field in section.fields}
    parts = {"retry": Retry.model_fields, "calendar": vars(Calendar()), "http": HttpCall.model_fields}
    expected = {*JOB_FIELDS, *(f"{name}.{part}" for name in parts for part in parts[name])}
    assert fields.keys() == expected - {"name", "project", "http.project"}
    for name, model in {"then": Link, "limits": Limit}.items():
        assert {column.path for column in fields[name].columns} == model.model_fields.keys()


def test_editing_changes_only_what_was_edited(site, page):
    site.driver.save("next")
    for fields in [
        {"task": "work", "args": [BIG], "kwargs": {**SECRETS, "a": 1}, "schedule": {"every": 1_000_000.5}},
        {"workflow": {"chain": STEPS}, "schedule": "DTSTART:20300107T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2"},
        {"http": CALL, "schedule": {"at": "2031-01-01T09:00:00+03:00"}, "limits": []},
        {"task": "work", "schedule": ["0 3 * * *", {"cron": "0 4 * * *", "timezone": "Asia/Tokyo"}]},
    ]:
        before = site.driver.jobs.save({"name": "rich", **RICH, "kwargs": {}, **fields})
        page.goto("edit/rich")
        assert "hunter2" not in page.content()
        expect(page.locator("#preview")).to_contain_text("or the next business day")
        open_sections(page)
        fill(page, {"queue": "slow", "retry.attempts": "7"})
        save(page)
        assert "hunter2" not in page.content()
        expect(page.locator("#actions")).to_contain_text('queue from unset to "slow"')
        after = site.driver.jobs.get("rich")
        retry = {**before.to_data()["retry"], "attempts": 7}
        assert after.to_data() == {**before.to_data(), "queue": "slow", "retry": retry}
        assert (repr(after.kwargs), after.anchor) == (repr(before.kwargs), before.anchor)


def test_a_job_is_made_from_fields_shown_as_lines_and_taken_apart_again(site, page):
    page.goto("new")
    open_sections(page)
    page.get_by_label("An HTTP call").check()
    for name in ("retry", "calendar"):
        field(page, name).check()
    fill(page, {"name": "pay", "http.url": "https://shop.test/pay", "http.body": f'{{"id": {BIG}}}'})
    fill(page, {"schedule": "0 9 * * *", "calendar.country": "US", "deadline": "2h", "retry.attempts": "3"})
    field(page, "retry.jitter").uncheck()
    page.get_by_label("Saturday").uncheck()
    add_row(
        page,
        "http.headers",
        {"Header": "Authorization", "Value": "Bearer ", "Followed by the variable": "KEY"},
    )
    add_row(page, "limits", {"Limit": "bank", "At once": "2", "Rate": "10/m"})
    add_row(page, "then", {"Job": "clean", "After a wait of": "5m"}).locator("select").select_option(
        "failure"
    )
    add_row(page, "then", {})
    expect(page.locator("#preview")).to_contain_text("New Year's Day, so its run is left out")
    save(page)
    headers = {"Authorization": {"env": "KEY", "prefix": "Bearer "}}
    assert site.get("jobs/pay")["definition"] == {
        "name": "pay",
        "http": {"url": "https://shop.test/pay", "headers": headers, "body": {"id": BIG}},
        "schedule": "0 9 * * *",
        "calendar": {"country": "US", "weekend": ["sun"]},
        "deadline": 7200,
        "retry": {"attempts": 3, "jitter": False},
        "limits": [{"name": "bank", "concurrency": 2, "rate": "10/m"}],
        "then": [{"job": "clean", "on": "failure", "delay": 300}],
    }
    lines = page.locator("#definition dd span").all_inner_texts()
    assert {"POST https://shop.test/pay", "Authorization: Bearer $KEY", "Attempts in all: 3", "2h"} <= {
        *lines
    }
    assert "clean · When: on failure · After a wait of: 5m" in lines
    expect(page.locator("#warnings")).to_contain_text("It links to 'clean', but there is no such job.")

    follow(page, "Edit")
    open_sections(page)
    page.get_by_label("A task").check()
    fill(page, {"task": "work", "deadline": ""})
    for name in ("retry", "calendar"):
        field(page, name).uncheck()
    for name in ("limits", "then"):
        press(field(page, name), "Remove")
    save(page)
    assert site.get("jobs/pay")["definition"] == {"name": "pay", "task": "work", "schedule": "0 9 * * *"}


def test_someone_elses_edit_is_shown_and_kept_and_so_is_what_was_typed(site, page):
    site.driver.save("pay", kwargs={"to": "first", "token": "hunter2"})
    page.goto("edit/pay")
    fill(page, {"description": "my words", "tags": "mine"})
    theirs = site.driver.save(
        "pay", kwargs={"to": "second", "token": "hunter3"}, tags=["theirs"], queue="slow"
    )
    press(page, "Save")
    expect(page.locator(".form-error")).to_contain_text("Someone changed this job")
    expect(page.locator("[data-path=tags]")).to_contain_text("changed this to “theirs”")
    expect(field(page, "queue")).to_be_visible()
    assert "second" in field(page, "kwargs").input_value()
    assert site.driver.jobs.get("pay").to_data() == theirs.to_data()
    save(page)
    assert site.driver.jobs.get("pay").to_data() == {
        **theirs.to_data(),
        "description": "my words",
        "tags": ["mine"],
    }

    press(page, "Delete")
    site.driver.save("pay", queue="other")
    press(dialog(page), "Delete")
    expect(page.locator("#outcome")).to_contain_text("has been changed since you read it")

    follow(page, "Edit")
    open_sections(page)
    fill(page, {"description": "more words"})
    site.driver.jobs.delete("pay")
    press(page, "Save")
    expect(page.locator(".form-error")).to_contain_text("has been deleted")
    expect(field(page, "description")).to_have_value("more words")
    assert site.driver.jobs.get("pay") is None


def test_the_form_says_what_is_wrong_and_where(site, page):
    site.driver.save("taken")
    page.goto("new")
    fill(page, {"task": "work"})
    press(page, "Save")
    expect(page.locator("[name=name] + .field-error")).to_be_visible()
    open_sections(page)
    fill(page, {"name": "taken"})
    for name in ("retry", "calendar"):
        field(page, name).check()
    for name, text, message in [
        ("args", "[1,", "not valid JSON"),
        ("kwargs", "[1]", "dictionary"),
        ("timezone", "Europe/Pari", "Europe/Pari"),
        ("timeout", "soon", "soon"),
        ("retry.attempts", "0", "greater than or equal to 1"),
        ("retry.max_delay", "later", "later"),
    ]:
        fill(page, {name: text})
        press(page, "Save")
        expect(page.locator(f'[name="{name}"] + .field-error')).to_contain_text(message)
        expect(page.locator(".field-error")).to_have_count(1)
        field(page, name).clear()
    press(page, "Save")
    expect(page.locator(".form-error")).to_contain_text("There is already a job named 'taken'")
    page.get_by_label("An HTTP call").check()
    fill(page, {"http.url": "shop.test"})
    press(page, "Save")
    expect(page.locator('[name="http.url"] + .field-error')).to_contain_text("must start with http")
    page.route("**/api/v1/**", lambda route: route.abort())
    press(page, "Save")
    expect(page.locator(".form-error")).to_contain_text("may or may not have been made")


def test_a_projects_writer_gives_short_names(site, page):
    site.post("projects", {"name": "billing", "base_url": "https://billing.test"})
    site.driver.store.write(projects.set_member, projects.EVERYWHERE, "root", Grant("admin"))
    site.driver.store.write(projects.set_member, "billing", LOGIN[0], Grant("writer"))
    page.goto("new")
    open_sections(page)
    fill(page, {"name": "invoices", "http.url": "/invoices"})
    add_row(page, "limits", {"Limit": "bank", "At once": "1"})
    save(page)
    follow(page, "Edit")
    open_sections(page)
    add_row(page, "then", {"Job": "mail"})
    save(page)
    job = site.driver.jobs.get("billing/invoices")
    assert (job.kwargs["url"], job.limits[0].name, job.then[0].job) == (
        "/invoices",
        "billing/bank",
        "billing/mail",
    )
