"""Groups of dead letters, and bulk actions that apply to exactly what was counted."""

import zlib
from base64 import urlsafe_b64encode
from dataclasses import replace

from playwright.sync_api import expect

from celery_tempus.db import audit
from celery_tempus.model.outcome import failure
from tests.flower.shop import dialog, follow, press, press_and_confirm, refresh
from tests.flower.site import ok
from tests.support.driver import at


def charge(error):
    try:
        raise error
    except Exception as raised:
        return raised


def refund(error):
    try:
        raise error
    except Exception as raised:
        return raised


def left(site, **query):
    return [letter["id"] for letter in site.walk("dlq", **query)][::-1]


def test_they_are_grouped_by_job_type_and_place_and_searched(any_site):
    site, made = any_site, []
    site.driver.save("a")
    site.driver.save("b")
    failures = [
        ("a", charge(KeyError("order 17"))),
        ("a", refund(KeyError("order 17"))),
        ("a", charge(ValueError("🍵" * 300 + " 100% Full"))),
        ("b", charge(KeyError("order 18"))),
        ("a", charge(KeyError("order 19"))),
    ]
    for second, (job, error) in enumerate(failures):
        site.driver.move_to(second)
        made.append(site.run(job, error))
    site.driver.submit(site.driver.app.signature("loose"))
    made += [run.id for run in site.driver.work(ValueError("x"))]

    groups = site.get("dlq/groups")
    assert [
        (group["name"], group["error_type"], group["place"].partition(" in ")[2]) for group in groups
    ] == [
        ("a", "KeyError", "charge"),
        ("a", "KeyError", "refund"),
        ("a", "ValueError", "charge"),
        ("b", "KeyError", "charge"),
        ("loose", "ValueError", ""),
    ]
    members = [[*map(made.index, left(site, like=group["example"], limit=1))] for group in groups]
    assert members == [[0, 4], [1], [2], [3], [5]]
    assert [group["number"] for group in groups] == [*map(len, members)]
    for search, expected in {"ORDER 17 ": [0, 1], "% full": [2], "%": [2], "refund": [1], "\0": []}.items():
        assert [*map(made.index, left(site, search=search))] == expected

    assert [*site.post("dlq/replay", {"like": made[4], "search": "19"})["done"]] == [made[4]]
    assert [*site.post("dlq/discard", {"job": "b"})["done"]] == [made[3]]
    assert site.get("status")["dead_letters"] == 4
    assert "No dead letter matches." in site.page("/dlq", job="loos")


def test_those_that_the_first_release_wrote_are_grouped_by_type(any_site):
    site = any_site
    site.driver.save("a")
    made = [
        site.run("a", error) for error in (KeyError(1), KeyError("a: b"), KeyError(), OSError(1), OSError())
    ]
    site.driver.sql("UPDATE tempus_runs SET error_type = NULL, error_place = NULL")
    site.driver.sql(f"UPDATE tempus_runs SET error = NULL WHERE id = '{made[4]}'")
    groups = site.get("dlq/groups")
    assert [(group["error_type"], group["number"]) for group in groups] == [
        ("KeyError", 3),
        ("OSError", 1),
        ("", 1),
    ]
    assert [left(site, like=group["example"]) for group in groups] == [made[:3], [made[3]], [made[4]]]


def test_an_older_run_that_dies_after_the_count_is_left_alone_even_if_it_is_dated_back(any_site):
    site, driver = any_site, any_site.driver
    driver.save("pay", overlap="allow")
    slow = driver.jobs.run("pay")
    claimant = driver.start()
    driver.move_to(60)
    letters = [site.run("pay", KeyError()) for _ in range(3)]
    counted = site.get("dlq/count")
    assert counted["number"] == 3

    driver.finish(claimant, replace(failure(KeyError()), ended_at=at(1)))
    newer = site.run("pay", KeyError())
    driver.dlq.discard(letters[0])
    assert [*site.post("dlq/replay", {"all": True, "counted": counted["counted"]})["done"]] == letters[1:]
    assert site.post("dlq/discard", {"counted": counted["counted"]})["done"] == {}
    assert left(site) == [slow.id, newer]
    assert "by ana." in driver.runs.get(letters[1]).reason


def test_an_unclear_choice_is_refused(site):
    site.driver.save("pay")
    nothing = site.get("dlq/count")["counted"]
    letter = site.run("pay", KeyError())
    texts = (b"1 -1", b"x", b"9" * 30, b"1 " * 7_000_000)
    damaged = ["", "é", nothing[:-4], *(urlsafe_b64encode(zlib.compress(text)).decode() for text in texts)]
    for choice in (
        *({}, {"search": ""}, {"all": True, "job": "pay"}, {"ids": [letter], "counted": nothing}),
        *({"all": True, "counted": text} for text in damaged),
    ):
        ok(site.api.post("dlq/discard", json=choice), 422)
    assert site.post("dlq/discard", {"all": True, "counted": nothing})["done"] == {}
    assert left(site) == [letter]


def test_they_are_handled_by_selection_by_group_and_all_at_once(site, page):
    site.driver.save("pay")
    kinds = (KeyError, KeyError, OSError, OSError, TypeError, TypeError, NameError, NameError)
    ids = [site.run("pay", charge(kind(number))) for number, kind in enumerate(kinds)]

    page.goto("dlq")
    expect(page.get_by_role("button", name="Replay selected")).to_be_disabled()
    for run_id in (ids[0], ids[2]):
        page.get_by_label(f"Select {run_id[:8]}").check()
    press(page, "Replay selected")
    expect(page.locator("#outcome")).to_have_text("Replayed: 2")
    expect(page.locator("#letters tbody tr")).to_have_count(6)

    press(page.locator("#groups tr", has_text="TypeError"), "Replay")
    for text in ("Replay 2 dead letters?", "pay", "TypeError", "in charge"):
        expect(dialog(page)).to_contain_text(text)
    press(dialog(page), "Replay")
    expect(page.locator("#letters tbody tr")).to_have_count(4)
    assert [*map(ids.index, left(site))] == [1, 3, 6, 7]
    assert len(site.driver.history(state="pending")) == 4
    site.driver.work()

    follow(page, "NameError")
    expect(page.locator("#groups")).to_contain_text("Only this group")
    expect(page.get_by_role("button", name="Discard all that match")).to_be_visible()
    page.get_by_label("Select all on this page").check()
    site.driver.dlq.discard([ids[7]])  # by someone else, meanwhile
    press(page, "Discard selected")
    expect(dialog(page)).to_contain_text("dead letters (2)?")
    press(dialog(page), "Discard selected")
    expect(page.locator("#outcome.notice-bad")).to_contain_text("Discarded: 1")

    follow(page, "Clear the filters")
    page.wait_for_url("**/dlq")
    site.driver.move_to(60)
    site.run("pay", charge(OSError()))
    refresh(page)
    expect(page.locator("#groups .bad")).to_have_text(["KeyError", "OSError"])
    press(page, "Discard all")
    expect(dialog(page)).to_contain_text("Discard 3 dead letters?")
    later = site.run("pay", charge(KeyError("late")))
    press(dialog(page), "Discard")
    expect(page.locator("#outcome")).to_have_text("Discarded: 3")
    assert left(site) == [later]

    page.get_by_label("Error or place").fill("LATE")
    press(page, "Filter")
    press(page, "Discard all that match")
    expect(dialog(page)).to_contain_text("LATE")
    press(dialog(page), "Go back")
    page.goto(f"runs/{later}")
    press_and_confirm(page, "Discard")
    expect(page.locator("#story")).to_contain_text("by ana.")


def test_emptied_arguments_are_none(site, page):
    site.driver.save("pay", args=["wrong"], kwargs={"a": 1})
    page.goto(f"runs/{site.run('pay', ValueError('no'))}")
    press(page, "Correct and replay")
    for name in ("args", "kwargs"):
        dialog(page).locator(f"[name={name}]").clear()
    press(dialog(page), "Replay")
    expect(page.locator("#story")).to_contain_text("by a replay")
    (replay,) = site.driver.history(state="pending")
    assert (replay.args, replay.kwargs) == ([], {})


def test_errors_and_people_are_searched_in_either_case_of_any_script(any_site):
    any_site.driver.save("a")
    failed = any_site.run("a", ValueError("Überweisung aus İzmir"))
    for search, found in {"überweisung": [failed], "izmir": [failed], "ü" * 2000: []}.items():
        assert [run["id"] for run in any_site.get("dlq", search=search)["items"]] == found
    with audit.acting_as("Özge"):
        any_site.driver.jobs.pause("a")
    assert [action["actor"] for action in any_site.get("actions", actor="özge")["items"]] == ["Özge"]
