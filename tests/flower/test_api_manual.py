"""The shell examples of docs/api.md, as written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.process import clean_environment

MANUAL = Path(__file__).parents[2] / "docs" / "api.md"


def test_the_examples_run(site):
    if not shutil.which("curl"):
        pytest.skip("curl is not on PATH.")
    site.driver.save("pay")
    failed = site.run("pay", ValueError("no"))
    script = "".join(re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.S))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = clean_environment({"FLOWER": site.flower.url, "PATH": path, "no_proxy": "*"})
    done = subprocess.run(
        ["sh", "-ec", script], cwd=site.cluster.folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert failed in done.stdout
    assert '"name": "nightly", "action": "created"' in done.stdout
    assert site.driver.jobs.get("nightly") is None
