"""Users' suites, each in a pytest of its own with every installed plugin loaded."""

import subprocess
import sys
from textwrap import dedent

from tests.support.process import clean_environment

CONFTEST = """
import pytest

pytest_plugins = ["celery.contrib.pytest"]

@pytest.fixture(scope="session")
def docker_client():
    pytest.fail("A fixture asked for Docker.")
"""

WITH_A_WORKER = """
import threading
import pytest
from celery import shared_task
from celery_tempus import Link, Retry, current_run, scheduled

@scheduled("0 3 * * *", name="report", retry=Retry(attempts=2, delay=60), then=[Link("mail", delay=30)])
@shared_task
def report():
    return 1 / (current_run().attempt - 1)

@scheduled(name="mail")
@shared_task
def mail():
    return threading.current_thread().name

IN_THE_PAST = pytest.mark.tempus(start="2001-01-01T00:00:00Z")

@pytest.mark.parametrize("year", [pytest.param(2001, marks=IN_THE_PAST), 2030])
def test_through_the_worker(celery_worker, tempus_sandbox, year, pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("celery")
    runs = tempus_sandbox.advance("2d")
    assert [(run.job, run.state, run.attempt) for run in runs] == [
        ("report", "succeeded", 2), ("mail", "succeeded", 1)
    ] * 2
    assert {(run.worker, run.started_at.year) for run in runs} == {(celery_worker.hostname, year)}
    assert runs[1].result != "MainThread"
    assert mail.apply_async(countdown=3600, expires=7200).get() == runs[1].result

def test_without_it(celery_app, tempus_sandbox):
    assert tempus_sandbox.advance("1d")[1].result == "MainThread"

@pytest.mark.xfail(raises=pytest.fail.Exception, strict=True)
def test_without_an_app(request):
    request.getfixturevalue("tempus_sandbox")
"""

UNRELATED = """
import sys

def test_nothing_is_loaded():
    ours = {name for name in sys.modules if name.startswith(("celery", "sqlalchemy", "pydantic"))}
    assert ours == {"celery_tempus", "celery_tempus.testing", "celery_tempus.testing.plugin"}
"""


def run_suite(folder, *options, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_text(dedent(text), encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "--timeout=60", *options]
    done = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_runs_go_through_celerys_worker_beside_pytest_celery(tmp_path):
    output = run_suite(tmp_path, conftest=CONFTEST, test_shop=WITH_A_WORKER)
    assert "3 passed, 1 xfailed" in output
    assert list(tmp_path.glob("*.sqlite3*")) == []


def test_other_suites_pay_nothing(tmp_path):
    assert "1 passed" in run_suite(tmp_path, "-pno:celery", "-pno:docker_tools", test_other=UNRELATED)


def test_this_suite_has_no_docker_fixtures(pytestconfig):
    assert not any(map(pytestconfig.pluginmanager.has_plugin, ("celery", "docker_tools")))
