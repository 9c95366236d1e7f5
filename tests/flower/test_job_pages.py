"""What the pages and the API say of jobs is what will happen."""

import json
import re
from datetime import datetime

import pytest

from celery_tempus.admin import Admin
from celery_tempus.context import Context
from celery_tempus.engine.jobs import deadlines
from celery_tempus.model.access import operator
from tests.flower.site import NOW, ok
from tests.support.driver import at


def names(site, **query):
    return [job["name"] for job in site.get("jobs", **query)["items"]]


@pytest.mark.parametrize(
    ("before", "after", "count"),
    [
        (None, {"schedule": "0 * * * *", "starts_at": "2030-01-01T05:30", "ends_at": "2030-01-01T08:00"}, 3),
        (None, {"schedule": [{"at": "2020-01-01"}, {"at": "2030-01-01T04:00"}]}, 2),
        (None, {"schedule": "0 * * * *", "ends_at": "2020-01-01"}, 0),
        ({"schedule": {"every": 2500}}, {"schedule": {"every": 2500}, "max_runs": 4}, 3),
        ({"schedule": {"every": 2500}}, {"schedule": {"every": 3000}, "ends_at": "2030-01-01T04:00"}, 3),
        ({"schedule": {"at": "2020-01-01"}}, {"schedule": [{"at": "2020-01-01"}, {"at": "2021-01-01"}]}, 1),
    ],
)
def test_a_preview_lists_the_instants_that_then_run(site, before, after, count):
    driver = site.driver
    jobs = Admin(Context.of(driver.app), operator("ana")).jobs
    if before:
        driver.save(**before)
    driver.tick(NOW)
    earlier = len(driver.history(state="succeeded"))
    given = {
        **after,
        "schedule": json.dumps(
            [after["schedule"]] if isinstance(after["schedule"], str) else after["schedule"]
        ),
    }
    preview = jobs.preview(**given, job="job")
    assert jobs.save({"name": "job", "task": "work", **after}).upcoming == preview.instants
    for second in range(NOW, 9 * 3600, 1200):
        driver.tick(second)
    ran = [run.planned_at for run in driver.history(state="succeeded")][earlier:]
    assert (len(ran), [instant.at for instant in preview.instants]) == (count, ran)
    assert [bool(instant.note) for instant in preview.instants] == [instant < at(NOW) for instant in ran]
    assert "no instant left" in preview.notes[0]


def test_the_preview_takes_bounds_and_a_stored_job(site):
    site.driver.move_to(100)
    site.driver.save(every=86_400, paused=True)
    query = {"schedule": '{"every": "1d"}', "job": "job", "max_runs": 1}
    (instant,) = site.get("preview", **query)["instants"]
    assert datetime.fromisoformat(instant["local"]) == at(86_500)
    assert "It is paused" in site.page("/preview", **query)
    assert "It is paused" not in site.page("/preview", **query, paused=False)
    assert "ends_at: " in site.page("/preview", **query, ends_at="soon")
    assert (
        site.get("preview", schedule="30 2 * * *", timezone="Europe/Paris", ends_at="2030-02-01")["surprises"]
        == []
    )


def test_a_deleted_job_has_a_page_with_its_runs_and_who_did_what(site):
    site.driver.save("pay")
    run_id = site.run("pay")
    site.post("jobs/pay/delete")
    page = site.page("/jobs/pay")
    for text in ("no longer exists", run_id, "ana</strong> deleted"):
        assert text in page
    assert "ana deleted it at" in ok(site.api.get("jobs/pay"), 404)["error"]
    ok(site.pages.get("jobs/never"), 404)


def test_a_backfill_is_counted_first_and_makes_no_more_than_that(any_site):
    site = any_site
    site.driver.save("report", schedule="0 3 * * *")
    decade = {"start": "2016-01-01", "end": "2026-01-04"}
    assert site.post("jobs/report/backfill", {**decade, "dry_run": True})["count"] == 3656
    assert "This makes 3,656 runs." in site.page("/backfill/report", **decade)
    ok(site.api.post("jobs/report/backfill", json={**decade, "at_most": 3}), 409)
    assert site.driver.history() == []

    assert (
        site.post("jobs/report/backfill", {"start": "2016-01-02", "end": "2016-01-03", "at_most": 1})["count"]
        == 1
    )
    page = site.page("/jobs/report")
    assert "1 run, from" in page
    assert "Jan 2, 2016 03:00:00</span>" in page
    days = {"start": "2016-01-01", "end": "2016-01-04"}
    counted, made = (site.post("jobs/report/backfill", {**days, "dry_run": dry}) for dry in (True, False))
    assert counted["count"] == len(made["ids"]) == 2


def test_a_misspelt_task_or_link_is_named_until_it_is_mended(site):
    @site.driver.app.task(name="shop.charge", shared=False)
    def charge():
        pass

    jobs = Admin(Context.of(site.driver.app), operator("ana")).jobs
    site.driver.save("cleanup")
    steps = {"chain": [{"task": "shop.charge"}, {"task": "shop.chrage"}]}
    assert jobs.save({"name": "pay", "workflow": steps, "then": "clean-up"}).warnings == [
        "The task 'shop.chrage' is not known here. Did you mean 'shop.charge'?",
        "It links to 'clean-up', but there is no such job. Did you mean 'cleanup'?",
    ]
    assert len(jobs.edit("pay", {"task": "of.another.app", "then": "cleanup"}).warnings) == 1
    site.run("pay")
    assert jobs.show("pay").warnings == []


def test_a_job_that_has_ended_is_not_active(any_site):
    site = any_site
    site.driver.save("by-hand")
    site.driver.save("going", every=60)
    site.driver.save("over", every=60, ends_at=at(90))
    site.driver.save("spent", every=60, max_runs=1)
    site.driver.save("stopped", every=60, paused=True)
    site.driver.tick(60)
    assert (names(site, state="active"), names(site, state="ended")) == (
        ["by-hand", "going"],
        ["over", "spent"],
    )
    assert [job["name"] for job in site.walk("jobs") if job["ended"]] == ["over", "spent"]
    assert site.page("/jobs").count('"state">ended<') == 2
    assert "the one run that max_runs allows" in site.page("/jobs/spent")


def test_a_search_ignores_case_in_any_script_and_blanks_at_its_ends(any_site):
    for name in ("Überweisung (1)", "ОТЧЁТ", "İş emri", "report", "İstanbul"):
        any_site.driver.save(name)
    for search, found in {
        "Report ": ["report"],
        " überweisung (": ["Überweisung (1)"],
        "ü.er": [],
        "отчёт": ["ОТЧЁТ"],
        "iş e": ["İş emri"],
        "istanbul": ["İstanbul"],
        "ISTANBUL": ["İstanbul"],
        "ü" * 200: [],
        "ü\0\\": [],
    }.items():
        assert names(any_site, search=search) == found


def test_the_filter_of_runs_shows_and_keeps_several_states(site):
    site.driver.save("a")
    failed, succeeded = site.run("a", ValueError()), site.run("a")
    (chosen,) = re.findall(r'value="([^"]*)" selected>([^<]*)', site.page("/runs", state=["failed", "lost"]))
    assert chosen[1] == "failed, lost"
    again = site.page("/runs", state=chosen[0])
    assert (failed in again, succeeded in again, f'{chosen[0]}" selected' in again) == (True, False, True)


def test_a_long_backfill_is_explained_by_the_run_whose_turn_it_is(site):
    driver = site.driver
    limits = [{"name": "closed", "concurrency": 0}]
    driver.jobs.save({"name": "job", "task": "work", "schedule": "@daily", "limits": limits})
    driver.jobs.backfill("job", "2029-01-01", "2029-06-01")
    driver.dispatch()
    (sentence,) = [each for each in site.get("jobs/job")["why"] if each.startswith("The run of")]
    assert sentence.startswith("The run of 2029-01-01 00:00:00 UTC waits for a limit.")
    assert "closed" in sentence


def test_a_missed_deadline_is_told_in_the_jobs_zone_until_it_is_made_up_for(site):
    driver = site.driver
    driver.save(schedule="0 3 * * *", timezone="Europe/Paris", deadline="1h")
    driver.tick(2 * 3600, RuntimeError("no"))
    driver.move_to(3 * 3600)
    _, (alert,) = driver.store.write(deadlines.judge)
    times = "2030-01-01 03:00:00 CET had succeeded by 2030-01-01 04:00:00 CET."
    assert alert.message.endswith(times)
    assert driver.store.read(deadlines.missed, None, 1)[0].message == alert.message
    assert "It missed its deadline: the run of Jan 1, 2030 03:00:00 CET" in site.page("/jobs/job")
    site.post("dlq/discard", {"all": True})
    assert "missed its deadline" not in site.page("/jobs/job")


def test_an_edit_of_a_duration_is_recorded_as_it_is_typed(site):
    site.driver.save(timeout="2h", retry={"delay": "90s"})
    site.post("jobs/job/edit", {"changes": {"timeout": "3h", "retry.delay": None}})
    lines = site.get("jobs/job")["actions"][0]["detail"].split("\n")
    assert sorted(lines) == ["retry.delay from 1m30s to unset", "timeout from 2h to 3h"]


def test_the_backfill_dialog_says_that_linked_jobs_run_too(site):
    site.driver.save("upload")
    site.driver.save("export", then=["upload"])
    warned = ["also starts the jobs that follow" in site.page(f"/jobs/{job}") for job in ("export", "upload")]
    assert warned == [True, False]
