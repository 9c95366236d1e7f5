"""What a project's job may be, whoever saves it."""

import pytest

from tests.admin.site import API
from tests.admin.world import MARK, OTHER
from tests.cli.terminal import Terminal


@pytest.mark.parametrize(
    ("fields", "refused"),
    [
        ({"task": "shop.refund"}, "task"),
        ({"http": "/", "queue": "urgent"}, "queue"),
        ({"http": "/", "options": {"link": {"task": "shop.refund"}}}, "options"),
        ({"http": "/", "schedule": {"every": 0.1}}, "schedule"),
        ({"http": "//other.test/"}, "http"),
        ({"task": "tempus.http", "kwargs": {"url": "https://other.test/"}}, "http"),
        ({"http": {"url": "/", "headers": {"X-Note": {"env": "HOME"}}}}, "http"),
        ({"workflow": {"chain": [{"http": "/"}, {"task": "shop.refund"}]}}, "workflow"),
        ({"workflow": {"group": [{"http": "/", "link_error": {"task": "shop.refund"}}]}}, "workflow"),
        ({"workflow": {"group": [{"http": "/", "queue": "urgent"}]}}, "workflow"),
        ({"workflow": {"group": [{"http": "/", "options": {"exchange": "other"}}]}}, "workflow"),
        ({"workflow": {"group": [{"http": "https://other.test/"}]}}, "workflow"),
        ({"workflow": {"group": [{"http": "/", "limits": [{"name": "theirs", "rate": "1/s"}]}]}}, "limits"),
    ],
)
def test_a_job_outside_the_limits_is_refused(site, fields, refused):
    for caller, name in (("project key", "new"), ("writer", "billing/new"), ("global admin", "billing/new")):
        answer = site.post(caller, f"{API}/jobs", {"name": name, **fields})
        assert (answer.status_code, [*answer.json()["fields"]]) == (422, [refused])
    assert site.cluster.tempus.jobs.get("billing/new") is None


def test_names_and_links_cannot_reach_out_of_the_project(site):
    jobs, foreign = site.cluster.tempus.jobs, f"{OTHER}/invoices"
    before = jobs.get(foreign)
    for caller, job, status in (
        ("writer", {"name": "billing/new", "then": [foreign]}, 422),
        ("writer", {"name": "billing/new", "then": [f"after-{MARK}"]}, 422),
        ("writer", {"name": "billing/new", "project": OTHER}, 403),
        ("project key", {"name": "invoices", "project": OTHER}, 422),
        ("project key", {"name": foreign}, 200),
        ("project key", {"name": "new", "then": foreign}, 200),
    ):
        assert site.post(caller, f"{API}/jobs", {**job, "http": "/new"}).status_code == status, job
    assert [link.job for link in jobs.get("billing/new").then] == [f"billing/{foreign}"]
    assert jobs.get(foreign) == before


def test_pruning_stays_in_the_project_under_a_shared_source_name(site):
    for caller, query in (("global admin", f"project={OTHER}"), ("project key", "")):
        site.post(caller, f"{API}/sync?{query}", [{"name": "old", "http": "/"}]).raise_for_status()
    changes = site.post("project key", f"{API}/sync?prune=true", [{"name": "new", "http": "/"}]).json()[
        "changes"
    ]
    assert [change["name"] for change in changes if change["action"] == "retired"] == ["old"]
    assert not site.cluster.tempus.jobs.get(f"{OTHER}/old").paused


def test_the_operator_widens_and_clears_limits(site):
    cli = Terminal(site.cluster.database_url)
    cli("projects edit billing --task shop.refund --queue slow --queue urgent")
    job = {"name": "refund", "task": "shop.refund"}
    assert site.post("project key", f"{API}/jobs", job).json()["queue"] == "slow"
    assert site.post("project key", f"{API}/jobs", {**job, "queue": "urgent"}).json()["queue"] == "urgent"
    settings = cli.json("projects edit billing --queue '' --base-url ''")["settings"]
    assert (settings["tasks"], settings["queues"], settings["base_url"]) == (["shop.refund"], [], None)
    for wrong in ("--network 10.0.0.1/8", "--base-url https://a.test/?b", "--env A-B"):
        cli(f"projects edit billing {wrong}", code=1)


def test_all_dead_letters_means_those_that_one_may_change(site):
    cli = Terminal(site.cluster.database_url)
    cli(f"projects grant {OTHER} wanda reader")
    site.post("writer", f"{API}/dlq/discard", {"all": True}).raise_for_status()
    assert {run.job for run in site.cluster.tempus.dlq.list()} == {each["job"] for each in site.world.others}
