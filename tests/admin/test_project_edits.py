"""An edit of a project or a limit applies to what was seen, and says what it does to the jobs."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta
from functools import partial

import pytest

from celery_tempus.admin import Admin
from celery_tempus.admin.requests import JobsFile
from celery_tempus.admin.views import Member
from celery_tempus.context import Context
from celery_tempus.engine.access.projects import delete as delete_project
from celery_tempus.engine.access.projects import save as save_project
from celery_tempus.errors import Conflict, InvalidInput, NotFound
from celery_tempus.model.access import Access, Grant, operator
from celery_tempus.model.project import Project
from tests.admin.site import API
from tests.cli.terminal import Terminal

ROUNDS = 10


def save(site, query="", **settings):
    return site.post("global admin", f"{API}/projects?{query}", {"name": "shipping", **settings})


def test_a_stale_save_is_a_conflict_and_one_without_a_version_is_not(site):
    seen = save(site).json()["version"]
    newer = save(site, f"version={seen}", concurrency=3).json()["version"]
    stale = save(site, f"version={seen}", rate="5/m")
    assert (stale.status_code, "changed meanwhile" in stale.json()["error"]) == (409, True)
    (listed,) = [
        each for each in site.get("global admin", f"{API}/projects").json() if each["version"] == newer
    ]
    assert (listed["settings"]["concurrency"], listed["settings"]["rate"]) == (3, None)

    latest = save(site, rate="5/m").json()["version"]
    assert "concurrency: 3 → none; rate: none → 5/m" in site.get("global admin", "/tempus").text
    site.post("global admin", f"{API}/projects/shipping/delete").raise_for_status()
    gone = save(site, f"version={latest}")
    assert (gone.status_code, "deleted meanwhile" in gone.json()["error"]) == (409, True)
    assert "shipping" not in site.get("global admin", f"{API}/projects").text


def test_a_save_says_what_it_will_do_to_the_jobs_and_then_does_that(site):
    jobs, cli = site.cluster.tempus.jobs, Terminal(site.cluster.database_url)
    jobs.save({"name": "shipping/label", "task": "print"})
    jobs.save({"name": "shipping/track", "http": "https://track.test/"})
    jobs.save({"name": "eshipping/label", "task": "print"})
    (adopted,) = save(site, tasks=["print", "tempus.http"]).json()["notes"]
    assert adopted.endswith("because of their names: 2 (shipping/label, shipping/track).")

    narrower = {"queues": ["slow"], "base_url": "https://shipping.test"}
    failing = "Jobs that will fail, because their URL or a variable is no longer allowed: 1 (shipping/track)."
    before = jobs.list()
    assert save(site, "dry_run=true", **narrower).json()["notes"] == [
        "Jobs that will be paused, because their task is no longer allowed: 1 (shipping/label).",
        "Jobs that will move to the queue slow: 2 (shipping/label, shipping/track).",
        failing,
    ]
    assert "duraklat" in save(site, "dry_run=true&lang=tr").json()["notes"][0]
    assert "will be paused" in cli("projects edit shipping --task tempus.http --dry-run").output
    assert (jobs.list(), cli.json("projects show shipping")["settings"]["queues"]) == (before, [])

    assert save(site, **narrower).json()["notes"] == [
        "Jobs paused, because their task is no longer allowed: 1 (shipping/label).",
        "Jobs moved to the queue slow: 2 (shipping/label, shipping/track).",
        failing,
    ]
    assert [(job.paused, job.queue) for job in jobs.list(prefix="shipping/")] == [
        (True, "slow"),
        (False, "slow"),
    ]
    assert not jobs.get("eshipping/label").paused


@pytest.fixture
def admin(driver):
    return Admin(Context.of(driver.app), operator("root"))


def race(*changes):
    """Start the changes at one moment, and return whether each was made."""
    start = threading.Barrier(len(changes))

    def is_made(change):
        start.wait()
        try:
            change()
        except (Conflict, NotFound):
            return False
        return True

    with ThreadPoolExecutor(len(changes)) as threads:
        return [*threads.map(is_made, changes)]


def test_of_changes_that_race_from_one_version_exactly_one_is_made(admin):
    projects, limits = admin.projects, admin.limits
    for turn in range(ROUNDS):
        name = f"p{turn}"
        new = [Project(name=name, concurrency=number) for number in (1, 2, 3)]
        made = race(*(partial(projects.save, each, only_new=True) for each in new))
        assert (sum(made), projects.show(name).settings.concurrency) == (1, made.index(True) + 1)

        edits = [Project(name=name, concurrency=number) for number in (4, 5, 6)]
        made = race(*(partial(projects.save, each, version=projects.show(name).version) for each in edits))
        assert (sum(made), projects.show(name).settings.concurrency) == (1, made.index(True) + 4)
        limit = limits.listed()[-1]
        assert limit.concurrency == made.index(True) + 4

        made = race(*(partial(limits.set, limit.name, number, version=limit.version) for number in (7, 8, 9)))
        assert (sum(made), limits.listed()[-1].concurrency) == (1, made.index(True) + 7)


def test_nothing_that_races_with_a_deletion_outlives_the_project(admin, driver):
    projects = admin.projects
    projects.set_administrator("root", True)
    seen = projects.save(Project(name="shipping"))
    changes = (
        partial(projects.save, Project(name="shipping", concurrency=1), version=seen.version),
        partial(projects.add_key, "shipping"),
        partial(projects.rotate_key, projects.add_key("shipping").id, timedelta(hours=1)),
        partial(projects.set_member, "shipping", Member(person="sam", role="admin")),
    )

    def delete_slowly(tx):
        delete_project(tx, "shipping")
        started = [threads.submit(change) for change in changes]
        wait(started, timeout=1)  # they still see the project, and must wait for this commit
        return started

    with ThreadPoolExecutor(len(changes)) as threads:
        errors = [type(change.exception()) for change in driver.store.write(delete_slowly)]
    assert errors == [Conflict, NotFound, NotFound, NotFound]
    again = projects.save(Project(name="shipping"), only_new=True)
    assert (again.members, again.keys) == ([], [])


@pytest.mark.parametrize("is_deleted", [False, True], ids=["a task is withdrawn", "it is deleted"])
def test_no_job_gets_past_a_change_of_its_project(admin, driver, is_deleted):
    admin.projects.save(Project(name="shipping", tasks=["work"]))
    access = Access("key", projects={"shipping": Grant("writer")}, key_of="shipping")
    jobs = Admin(Context.of(driver.app), access).jobs
    changes = [
        partial(jobs.save, {"name": "saved", "task": "work"}),
        partial(jobs.sync, JobsFile(b'[{"name": "synced", "task": "work"}]', "json", "jobs"), None),
    ]
    if not is_deleted:
        jobs.save({"name": "held", "task": "work"})
        jobs.pause("held")
        changes += [partial(jobs.resume, "held"), partial(jobs.pause, "held", until="1s")]
    before = driver.jobs.list()

    def change_slowly(tx):
        if is_deleted:
            delete_project(tx, "shipping")
        else:
            save_project(tx, Project(name="shipping", tasks=[]), only_new=False)
        started = [threads.submit(change) for change in changes]
        wait(started, timeout=1)  # they still see the old rules, and must wait for this commit
        return started

    with ThreadPoolExecutor(len(changes)) as threads:
        errors = [change.exception() for change in driver.store.write(change_slowly)]
    assert driver.jobs.list() == before
    assert isinstance(errors[0], Conflict | InvalidInput)  # the latter if it began after the commit


def test_one_of_a_thing_is_no_plural(admin, driver):
    admin.projects.save(Project(name="shipping"))
    driver.save("shipping/label", max_failures=1)
    with pytest.raises(Conflict, match=r"still has 1 job\."):
        admin.projects.delete("shipping")
    run = driver.jobs.run("shipping/label")
    driver.work(ValueError())
    assert driver.jobs.get("shipping/label").pause_reason == f"The run {run.id} failed (max_failures)."
