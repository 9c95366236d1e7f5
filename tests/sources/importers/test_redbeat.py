from datetime import timedelta

import pytest
from redis import Redis

from tests.sources.importers.checks import changes, instants, start_beat, times
from tests.support.driver import START, at


def test_entries_fire_as_they_did(redis_server, peer, driver, run_import, cleanup):
    url = redis_server.url
    due = peer("write_redbeat.py", url, START.isoformat())
    client = cleanup.enter_context(Redis.from_url(url))
    client.zadd("shop::schedule", {"shop:gone": 0, "shop:damaged": 0})
    client.hset("shop:damaged", "definition", "{")
    before = {key: client.dump(key) for key in client.scan_iter()}

    assert "--key-prefix" in run_import("redbeat", url, code=1).stderr
    assert "read in UTC" in run_import("redbeat", url, "--key-prefix", "shop:", "--dry-run", code=3).stderr
    driver.app.conf.update(redbeat_key_prefix="shop:", timezone="Asia/Kolkata")
    found = changes(run_import("redbeat", url, "--json", code=3))
    refused = {name: change["error"] for name, change in found.items() if change["error"]}
    assert refused.keys() == {"gone", "damaged", "relative"}
    assert "beat_schedule" in found["static-relative"]["note"]
    assert before == {key: client.dump(key) for key in client.scan_iter()}

    jobs = {job.name: job for job in driver.jobs}
    assert jobs.keys() == {*due, "static", "once-done", "disabled"}
    assert {name: instants(jobs[name]) for name in due} == {name: times(each) for name, each in due.items()}
    assert {name for name, job in jobs.items() if job.paused} == {"disabled", "once-done"}
    full = jobs["full"]
    assert (full.args, full.kwargs) == ([1, START], {"a": None})
    assert (full.queue, full.expires, full.overlap) == ("q", timedelta(seconds=90), "allow")

    start_beat(driver, {"static": {"task": "work", "schedule": 600}})
    driver.jobs.sync([{"name": "friday-13", "task": "other"}], source="jobs.yaml")
    driver.jobs.save({**full.to_data(), "queue": "edited"})
    again = changes(run_import("redbeat", url, "--json", code=3))
    assert "stays with beat_schedule" in again["static"]["note"]
    assert "stays with jobs.yaml" in again["friday-13"]["note"]
    assert "differs in queue" in again["full"]["note"]
    assert driver.jobs.get("full").queue == "edited"
    assert driver.jobs.get("static").next_run_at == at(540)


@pytest.mark.parametrize(
    "source",
    [
        "redis://:hunter2@127.0.0.1:{port}/0",
        "redis://127.0.0.1:{port}/0?password=hunter2",
        "redis://:hunter2/x@127.0.0.1:{port}/0",
        "amqp://me:hunter2@127.0.0.1:{port}",
    ],
)
def test_a_bad_source_is_explained_without_its_password(source, run_import, closed_port):
    result = run_import("redbeat", source.format(port=closed_port), code=1)
    assert "The source" in result.stderr
    assert "hunter2" not in result.output


def test_a_frozen_redis_is_given_up_on(redis_server, run_import, monkeypatch):
    monkeypatch.setattr("celery_tempus.sources.importers.redbeat.CONNECT_TIMEOUT", 0.2)
    redis_server.freeze()
    assert "Timeout" in run_import("redbeat", redis_server.url, code=1).stderr
