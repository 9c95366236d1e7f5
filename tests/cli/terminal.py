"""The command line, in the test's own process or as the real command."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from celery_tempus.cli.main import tempus
from tests.support.process import clean_environment


class Terminal:
    def __init__(self, database_url):
        self.database_url = database_url

    def __call__(self, line, code=0, input=None):
        """Run a command in 80 columns. It must exit with `code`, and not through an exception."""
        __tracebackhide__ = True
        words = ["--database", self.database_url, *shlex.split(line)]
        result = CliRunner().invoke(tempus, words, input, env={"COLUMNS": "80"}, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, line, code=0):
        return json.loads(self(f"{line} --json", code).stdout)

    def sync(self, content, name="jobs.yaml", options="", code=0):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self(f"sync {name} {options}", code)


def shell(line, folder, code=0, env=None):
    """Run an installed command, such as `celery` or `tempus`."""
    __tracebackhide__ = True
    program, *words = shlex.split(line, comments=True)
    done = subprocess.run(
        [Path(sys.executable).with_name(program), *words],
        cwd=folder,
        env=clean_environment({"COLUMNS": "80", **(env or {})}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def fail(driver, job, error=None):
    """Make a dead letter, and return its id."""
    driver.jobs.run(job)
    try:
        raise error or ConnectionError("the bank is down")
    except Exception as raised:
        (run,) = driver.work(raised)
    return run.id
