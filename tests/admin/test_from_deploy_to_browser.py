"""The manual's commands as written, on a real beat, worker and Flower, and then the team's reader."""

import json
import os
import re
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

from playwright.sync_api import expect

from tests.admin.site import API, client, password
from tests.cli.terminal import shell
from tests.http_jobs.target import Target, echo, raw, reply
from tests.support.browser import open_browser, open_page
from tests.support.flower import start_flower
from tests.support.process import clean_environment
from tests.support.waiting import wait_for

MANUAL = Path(__file__).parents[2] / "docs" / "projects.md"
SECRET = "k3y-of-billing"
# Records each message as the worker receives it.
APP = """
from celery.signals import task_received

@task_received.connect
def record(request, **_):
    note("message", body=request.message.body, headers=request.message.headers)
"""
JOBS = """
- name: signed
  http: {url: /signed, headers: {Authorization: {env: BILLING_TOKEN, prefix: "Bearer "}}}
- {name: slow, http: /slow, timeout: 1s, then: [{job: receipts, on: failure}, receipts]}
"""


def follow_the_manual(folder, env):
    """Returns the key that it made."""
    blocks = re.findall(r"^```sh\n(.*?)^```", MANUAL.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euc", "".join([*blocks, 'echo "$TEMPUS_API_KEY"'])],
        cwd=folder,
        env=clean_environment({**env, "PATH": path, "no_proxy": "*"}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()[-1]


def test_a_team_declares_its_jobs_and_its_reader_sees_them_run(cluster, cleanup):
    billing = cleanup.enter_context(Target())
    billing.will(reply(200, b"42 invoices"))
    cluster.write_app(APP)
    cluster.tempus.jobs.save({"name": "payroll", "http": billing.url})
    cluster.beat()
    cluster.worker("-l", "debug", concurrency=1, env={"BILLING_TOKEN": SECRET}, wait=False)
    flower = start_flower(cluster, "--basic_auth=ana:pw,deniz:pw")
    web = cleanup.enter_context(client(flower))

    key = follow_the_manual(cluster.folder, {"BILLING": billing.url, "FLOWER": flower.url})
    cluster.wait_for_runs("billing/receipts", "succeeded")
    calls = [("GET", "/jobs/invoices"), ("POST", "/jobs/receipts")]
    assert [(request.method, request.path) for request in billing.requests[:2]] == calls

    check_exit_codes(cluster, billing, flower, key)
    check_the_secret_is_nowhere(cluster, billing, web)
    run = check_the_schedule(cluster, billing, calls)

    with open_browser() as browser, open_page(browser, ("deniz", "pw")) as page:
        page.goto(flower.url)
        page.locator(".tempus-tabs").get_by_role("link", name="Runs").click()
        row = page.get_by_role("row").filter(has_text=run.id[:8])
        expect(row).to_contain_text(re.compile("billing/invoices.*succeeded", re.I | re.DOTALL))
        row.get_by_role("link", name=run.id[:8]).click()
        expect(page.get_by_role("link", name="billing/receipts")).to_be_visible()
        expect(page.get_by_text("Hidden from you").first).to_be_visible()
        assert "42 invoices" not in page.content()
        page.locator(".tempus-tabs").get_by_role("link", name="Jobs").click()
        expect(page.get_by_role("link", name="billing/invoices")).to_be_visible()
        assert "payroll" not in page.content()


def check_exit_codes(cluster, billing, flower, key):
    def tempus(line, code):
        env = {"TEMPUS_API_KEY": key, "no_proxy": "*"}
        return shell(f"tempus --url {flower.url} {line}", cluster.folder, code, env)

    (cluster.folder / "jobs.yaml").write_text(JOBS + "- {name: outside, http: /../admin}")
    assert "outside" in tempus("sync jobs.yaml", 3).stderr
    listed = json.loads(tempus("jobs list --json", 0).stdout)
    assert [job["name"] for job in listed] == ["invoices", "receipts", "signed", "slow"]
    assert "no job named 'payroll'" in tempus("jobs run payroll", 1).stderr
    billing.will(echo(401))
    assert "401" in tempus("jobs run signed --wait", 4).stdout

    billing.will(raw(b"HTTP/1.1 200 OK\r\n\r\n", b".", 0.02))
    slow = cluster.tempus.jobs.run("billing/slow")
    cluster.wait_for_runs("billing/slow", "timeout")
    assert slow.id not in {run.parent_id for run in cluster.tempus.runs.list()}


def check_the_secret_is_nowhere(cluster, billing, web):
    (request,) = [request for request in billing.requests if request.path == "/signed"]
    assert request.headers["Authorization"] == f"Bearer {SECRET}"
    run_id = request.headers["Idempotency-Key"]
    assert "BILLING_TOKEN" in json.dumps(cluster.ledger("message"))
    for path in (f"/tempus/runs/{run_id}", "/tempus/edit/billing/signed", f"{API}/dlq"):
        text = web.get(path, headers=password("ana")).text
        assert ("BILLING_TOKEN" in text, SECRET in text) == (True, False)
    # The store, the messages and every process's log.
    files = [path for path in cluster.folder.iterdir() if path.is_file()]
    assert [path.name for path in files if SECRET.encode() in path.read_bytes()] == []


def check_the_schedule(cluster, billing, calls):
    billing.will(reply(200, b"42 invoices"))
    seen, due = len(billing.requests), cluster.tempus.jobs.get("billing/invoices").next_run_at
    shift = due - timedelta(seconds=2) - datetime.now(timezone.utc)
    cluster.move_clock(shift.total_seconds())
    wait_for(lambda: len(billing.requests) >= seen + 2, "the scheduled call and its link")
    assert [(request.method, request.path) for request in billing.requests[seen:]] == calls
    run = cluster.tempus.runs.get(billing.requests[seen].headers["Idempotency-Key"])
    assert (run.planned_at, due.hour, run.state) == (due, 3, "succeeded")
    assert billing.requests[seen].at + shift.total_seconds() >= due.timestamp() - 0.1
    return run
