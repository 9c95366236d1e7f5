"""Keys are stored hashed, shown once, and can be rotated."""

import re
from datetime import datetime, timedelta, timezone
from urllib.parse import urlencode

import pytest

from tests.admin.site import API, bearer
from tests.cli.terminal import Terminal
from tests.support.waiting import wait_for


@pytest.fixture
def cli(site):
    return Terminal(site.cluster.database_url)


@pytest.fixture
def works(site):
    return lambda key: site.client.get(f"{API}/jobs/invoices", headers=bearer(key)).status_code == 200


def test_a_key_is_shown_once_and_kept_nowhere(site, cli, works):
    new = site.post("project admin", f"{API}/keys", {"project": "billing"}).json()
    secret = new["key"].removeprefix(f"tempus_{new['id']}_")
    assert works(new["key"])
    shown = [
        site.get("global admin", "/tempus/projects").text,
        site.get("project admin", f"{API}/projects").text,
        cli("keys list").output,
        cli("projects show billing --json").output,
        b"".join(path.read_bytes() for path in site.cluster.folder.glob("store.sqlite3*")).decode("latin-1"),
    ]
    assert [(new["id"] in text, secret in text) for text in shown] == [(True, False)] * len(shown)
    assert secret not in site.flower.process.log


def test_only_the_whole_key_works(site, works):
    key = site.world.keys["billing"].key
    other_ending = "B" if key.endswith("A") else "A"
    assert [*filter(works, [key[:-1] + other_ending, key[:-1], f"{key}A", key[:19], "x", key])] == [key]


def test_rotation_keeps_the_old_key_for_its_grace_and_never_longer(site, cli, works):
    old = site.world.keys["billing"]
    second = cli(f"keys rotate {old.id} --grace 10m").stdout.strip()
    third = cli.json(f"keys rotate {old.id} --grace 5h")
    assert all(map(works, (old.key, second, third["key"])))
    ends = {key["id"]: key["expires_at"] for key in cli.json("keys list")}
    assert datetime.fromisoformat(ends[old.id].replace("Z", "+00:00")) <= datetime.now(
        timezone.utc
    ) + timedelta(minutes=11)
    cli(f"keys rotate {old.id} --grace 0.2s")
    wait_for(lambda: not works(old.key), "the old key to end")
    fourth = site.post("project admin", f"{API}/keys/{third['id']}/rotate", {"grace": 0}).json()["key"]
    assert [*filter(works, (second, third["key"], fourth))] == [second, fourth]


def test_a_rotation_is_told_and_recorded_as_what_it_is(site, cli):
    old = site.world.keys["billing"].id
    new = site.post("project admin", f"{API}/keys/{old}/rotate").json()
    until = f"{new['old_key_ends_at'][:19].replace('T', ' ')} UTC"
    overview = site.get("project admin", "/tempus").text
    assert re.search(
        f"adam</strong> replaced a key.*?{new['id']} replaces {old}, which works until ",
        overview,
        re.S,
    )
    assert f"works until {until}" in cli(f"keys rotate {old} --grace 5h").output
    assert (
        f"{old} at once? root made it, for the project 'billing'" in cli(f"keys revoke {old}", code=1).output
    )


def test_a_key_is_told_the_truth_about_a_name_with_its_project_in_it(site):
    missing = site.get("project key", f"{API}/jobs/billing/invoices")
    assert missing.json()["error"] == "There is no job named 'billing/invoices'; did you mean 'invoices'?"
    twin = {"name": "billing/invoices", "http": "/"}
    assert "leave out `billing/`" in site.post("project key", f"{API}/jobs", twin).json()["fields"]["name"]
    site.cluster.tempus.jobs.save({**twin, "name": "billing/billing/invoices"})  # as 0.1.0 stored it
    assert site.post("project key", f"{API}/jobs", twin).json()["name"] == "billing/invoices"


def test_a_key_is_told_a_limits_whole_name(site):
    def refusal(name, concurrency):
        job = {
            "name": f"job-{concurrency}",
            "http": "/",
            "limits": {"name": name, "concurrency": concurrency},
        }
        return site.post("project key", f"{API}/jobs", job).json().get("error")

    assert "such as `billing/api`" in refusal("api", 1)
    assert refusal("billing/api", 1) is None
    assert "the limit 'billing/api' is declared differently by job job-1" in refusal("billing/api", 2)


def test_a_name_that_is_none_within_its_project_is_refused_and_ends_no_paging(site):
    for name in ("billing/", "billing/ x", "billing/.."):
        answer = site.post("writer", f"{API}/jobs", {"name": name, "http": "/"})
        assert (answer.status_code, [*answer.json()["fields"]]) == (422, ["name"])
    site.cluster.tempus.jobs.save({"name": "billing/", "task": "work"})  # as 0.1.0 stored it
    names, after = [], ""
    while after is not None and len(names) < 9:
        page = site.get("project key", f"{API}/jobs?{urlencode({'limit': 1, 'after': after})}").json()
        names, after = names + [job["name"] for job in page["items"]], page["next"]
    assert names == ["", "invoices", "invoices-daily", "middle"]


def test_a_project_that_is_added_again_has_none_of_its_keys_or_members(site, cli):
    cli("projects add shipping")
    cli("projects grant shipping sam admin")
    key = bearer(cli("keys add --project shipping").stdout.strip())
    assert site.client.get(f"{API}/jobs", headers=key).status_code == 200
    cli("projects add shipping", code=1)
    cli("projects delete shipping --yes")
    cli("projects add shipping")
    assert site.client.get(f"{API}/jobs", headers=key).status_code == 401
    assert site.get("stranger", f"{API}/projects").json() == []


def test_an_operators_key_must_be_asked_for_by_name(site, cli):
    cli("keys add", code=2)
    cli("keys add --project nowhere", code=1)
    assert site.post("global admin", f"{API}/keys", {}).status_code == 422
    new = cli.json("keys add --all-jobs")
    cli(f"keys revoke {new['id']} --yes")
    assert new["id"] not in cli("keys list").output
