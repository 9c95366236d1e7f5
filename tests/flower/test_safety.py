"""What the tab refuses and hides."""

import json
import re

import pytest

from celery_tempus.admin.routes import ROUTES
from celery_tempus.flower.api_handler import MAX_BODY
from tests.flower.site import WITH_LOGIN, client, ok
from tests.support.flower import start_flower

CHANGES = [re.sub(r"\{\w+\}", "pay", route.path) for route in ROUTES if route.method == "POST"]
JOB = {"name": "new", "task": "work"}


@pytest.fixture
def second_flower(site, cleanup):
    def start(*options, **how):
        flower = start_flower(site.cluster, *options)
        cleanup.callback(flower.process.kill)
        return cleanup.enter_context(client(f"{flower.url}/tempus", **how))

    return start


def everything_about_pay(http, *run_ids):
    paths = ["jobs", "jobs/pay", "runs", "dlq", *(f"runs/{run_id}" for run_id in run_ids)]
    replies = [http.get(front + path) for path in paths for front in ("", "api/v1/")]
    assert {reply.status_code for reply in replies} == {200}
    return "\n".join(reply.text for reply in replies)


def bearer(site):
    return {"Authorization": f"Bearer {site.post('keys', {'project': None})['key']}"}


def test_without_a_login_it_is_read_only_and_hides_data(site, second_flower):
    site.driver.save("pay", args=["private-arg"], kwargs={"to": "private-kwarg"})
    runs = site.run("pay", "private-result"), site.run("pay", ValueError("no"))
    http = second_flower(login=None)
    assert set(re.findall(r"private-\w+", everything_about_pay(site.pages, *runs))) == {
        "private-arg", "private-kwarg", "private-result"
    }  # fmt: skip
    shown = everything_about_pay(http, *runs)
    assert "private-" not in shown
    assert "data-post" not in shown
    assert "--basic_auth" in ok(http.get("jobs"))
    ok(http.get("edit/pay"), 403)
    for path in CHANGES:
        assert "--basic_auth" in ok(http.post(f"api/v1{path}", json=JOB), 403)["error"]
    ok(http.post("api/v1/jobs", json=JOB, headers=bearer(site)))


@pytest.mark.needs("flower>=2.1")
def test_flowers_read_only_holds_for_people_and_keys(site, second_flower):
    site.driver.save("pay")
    run_id = site.run("pay", ValueError("no"))
    http = second_flower(WITH_LOGIN, "--read_only")
    assert "data-post" not in everything_about_pay(http, run_id)
    token, key = {"X-XSRFToken": http.cookies["_xsrf"]}, bearer(site)
    for path in CHANGES:
        for how in ({"headers": token}, {"headers": key, "auth": None}):
            assert "--read_only" in ok(http.post(f"api/v1{path}", json=JOB, **how), 403)["error"]


def test_a_change_needs_post_and_a_token_or_a_key(site):
    site.driver.save("pay")
    site.page()
    token = {"X-XSRFToken": site.pages.cookies["_xsrf"]}
    elsewhere = [{**token, "Origin": "http://elsewhere.invalid"}, {**token, "Sec-Fetch-Site": "cross-site"}]
    for headers in [{}, {"X-XSRFToken": "0123abcd"}, *elsewhere]:
        ok(site.pages.post("api/v1/jobs/pay/run", headers=headers), 403)
    ok(site.pages.post("api/v1/jobs/pay/run", headers={"Authorization": "Bearer wrong"}, auth=None), 401)
    ok(site.pages.post("api/v1/jobs/pay/run", headers=token, auth=("ana", "wrong")), 401)
    ok(site.api.get("jobs/pay/run"), 404)
    ok(site.api.get("jobs/%ff"), 404)
    ok(site.api.get("sync"), 405)
    ok(site.api.delete("jobs/pay"), 405)
    assert site.driver.history() == []
    ok(site.pages.post("api/v1/jobs/pay/run", headers=token))
    site.pages.cookies.clear()
    ok(site.pages.post("api/v1/jobs/pay/run", headers=bearer(site), auth=None))


def test_bodies_that_are_too_large_or_malformed_are_refused(site):
    job = json.dumps(JOB).encode()
    largest = job.ljust(MAX_BODY)
    ok(site.api.post("jobs", content=iter([largest, b" "])), 413)
    ok(site.api.post("jobs", content=largest + b" "), 413)
    ok(site.api.post("jobs", content=largest, auth=None), 401)
    for body in (b"{", b"\xff", b"[]", b"null", b"[" * 100_000, b'{"name": NaN}', b"1" * 5000):
        for path in ("jobs", "dlq/replay"):
            ok(site.api.post(path, content=body), 422)
    assert site.driver.jobs.list() == []
    ok(site.api.post("jobs", content=largest))


def test_sync_reports_each_job(site):
    declared = [JOB, {"name": "bad", "task": "work", "schedule": "61 * * * *"}]
    changes = ok(site.api.post("sync?source=deploy", json=declared), 207)["changes"]
    assert {change["name"]: bool(change["error"]) for change in changes} == {"new": False, "bad": True}
    assert [job.name for job in site.driver.jobs] == ["new"]
    as_yaml = {"content": "- {name: other, task: work}", "headers": {"Content-Type": "application/yaml"}}
    changes = ok(site.api.post("sync?prune=true&source=deploy", **as_yaml))["changes"]
    assert {change["name"]: change["action"] for change in changes} == {"other": "created", "new": "retired"}


def test_secrets_are_masked_and_saving_the_mask_keeps_them(site):
    kwargs = {"password": "hunter2", "deep": [{"Authorization": "hunter2"}], "url": "amqp://me:hunter2@mq/"}
    site.driver.save("pay", kwargs=kwargs)
    runs = site.run("pay", {"token": "hunter2"}), site.run("pay", ValueError("no"))
    assert "hunter2" not in everything_about_pay(site.pages, *runs) + site.page("/edit/pay")
    definition = site.get("jobs/pay")["definition"]
    site.post("jobs", definition)
    assert site.driver.jobs.get("pay").kwargs == kwargs
    ok(site.api.post("jobs", json={**definition, "name": "copy"}), 422)
    changed = site.post("sync", [{"name": "pay", "task": "work", "kwargs": {"password": "hunter3"}}])
    assert "hunter" not in json.dumps(changed)
