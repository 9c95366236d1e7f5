"""Keys are stored hashed, shown once, and can be rotated."""

from datetime import datetime, timedelta, timezone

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
