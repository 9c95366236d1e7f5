"""The shell examples of docs/api.md and of the console's API page, as written."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from celery_tempus.admin.routes import ROUTES
from tests.support.process import clean_environment

MANUAL = Path(__file__).parents[2] / "docs" / "api.md"


def shell(site, script, **variables):
    if not shutil.which("curl"):
        pytest.skip("curl is not on PATH.")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = clean_environment({"FLOWER": site.flower.url, "PATH": path, "no_proxy": "*", **variables})
    done = subprocess.run(
        ["sh", "-ec", script], cwd=site.cluster.folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_examples_run(site):
    site.driver.save("pay")
    failed = site.run("pay", ValueError("no"))
    output = shell(site, "".join(re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.S)))
    assert failed in output
    assert '"name": "nightly", "action": "created"' in output
    assert site.driver.jobs.get("nightly") is None


def test_the_api_page_has_a_request_that_works_for_each_route(site):
    site.post("projects", {"name": "billing"})
    key = site.post("keys", {"project": None})
    page = site.page("/docs")
    examples = dict(re.findall(r'<details id="(\w+)">.*?<pre>(.*?)</pre>', page, re.S))
    assert examples.keys() == {route.operation_id for route in ROUTES}
    last = sorted(examples, key=lambda name: name.startswith("delete"))
    script = "".join(f"{html.unescape(examples[name])} -sw ' %{{http_code}}\\n'\n" for name in last)
    run_id = site.post("runs", {"runs": [{"task": "work"}]})["ids"][0]
    output = shell(site, script, TEMPUS_API_KEY=key["key"], RUN_ID=run_id, KEY_ID=key["id"])
    for name, line in zip(last, output.splitlines(), strict=True):
        body, _, status = line.rpartition(" ")
        # A key is never an administrator. The route checks the body before it says so.
        assert status == "200" or "administrator" in json.loads(body)["error"], f"{name}: {line}"


def test_the_api_page_writes_types_as_words(site):
    page = html.unescape(site.page("/docs"))
    assert "number | string" in page
    assert re.findall(r'<span class="id">[^<]*[][{][^<]*</span>', page) == []
