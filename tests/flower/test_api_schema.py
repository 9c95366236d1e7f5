"""Generated requests against the real server. SCHEMATHESIS_EXAMPLES=200 makes a longer search."""

import json
import os
import subprocess
import sys

import pytest

from tests.flower.site import LOGIN
from tests.support.process import clean_environment

pytestmark = pytest.mark.needs("schemathesis>=4")

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Things that exist, and stay, or nearly every request would end at a 404.
CONFIGURATION = """
[dictionaries]
names.values = ["pay", "next"]
ids.values = IDS

[parameters]
"path.name" = { dictionary = "names", probability = 0.7 }
"path.id" = { dictionary = "ids", probability = 0.7 }

[[operations]]
include-operation-id = ["delete_job", "delete_project"]
parameters = { "path.name" = "doomed" }
"""


def test_no_request_causes_a_server_error_or_an_answer_outside_the_schema(site, tmp_path):
    site.driver.save("next")
    site.driver.save("doomed")
    site.driver.save("pay", schedule="0 * * * *", then=["next"], kwargs={"token": "x"})
    site.run("pay", {"paid": 1})
    failed = site.run("pay", ValueError("no"))
    site.post("projects", {"name": "pay"})
    ids = [failed, site.driver.jobs.run("next").id, site.post("keys", {"project": "pay"})["id"]]
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION.replace("IDS", json.dumps(ids)))
    examples = os.environ.get("SCHEMATHESIS_EXAMPLES")
    search = ["--phases=coverage,fuzzing", f"-n{examples}"] if examples else ["--phases=fuzzing", "-n4"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{site.api.base_url}openapi.json", *search]
    command += ["--seed=1", f"--checks={CHECKS}", "--suppress-health-check=all", "--generation-database=none"]
    command += ["--no-shrink", f"--auth={':'.join(LOGIN)}"]
    command += [f"--header={name}: {site.api.headers[name]}" for name in ("Cookie", "X-XSRFToken")]
    env = clean_environment({"no_proxy": "*"})
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert site.driver.store.read(lambda tx: tx.first(tx.tables.actions.select())), "no change got through"


def test_times_at_the_ends_of_the_calendar_cause_no_server_error(site):
    site.driver.save("pay", schedule="0 0 * * *", timezone="Asia/Tokyo")
    for time in ("0001-01-01T00:00", "0001-01-01T00:00+10:00", "9999-12-31T23:59", "9999-12-31T23:59-10:00"):
        in_tokyo = {"schedule": {"at": f"{time[:16]}Z"}, "timezone": "Asia/Tokyo"}
        replies = [
            site.pages.get("runs", params={"since": time, "until": time}),
            site.pages.get(
                "preview", params={"schedule": json.dumps({"at": time}), "timezone": "Asia/Tokyo"}
            ),
            site.api.post("jobs/pay/backfill", json={"start": time, "end": time}),
            site.api.post("jobs", json={"name": "once", "task": "work", "schedule": {"at": time}}),
            site.api.post("jobs", json={"name": "east", "task": "work", **in_tokyo}),
            site.api.post(
                "jobs", json={"name": "late", "task": "work", "schedule": "@daily", "starts_at": time}
            ),
            *map(site.pages.get, ("", "jobs")),
        ]
        assert [reply.url.path for reply in replies if reply.status_code not in (200, 422)] == [], time
