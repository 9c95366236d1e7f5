import json
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from celery_tempus.cli.main import tempus
from tests.support.driver import Driver
from tests.support.packages import PEERS, folder_with
from tests.support.process import clean_environment

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def peer():
    """`peer(script, *args)`: run a script of this folder with the other schedulers, and return its JSON."""
    folder = folder_with(PEERS)

    def run(script, *args):
        done = subprocess.run(
            [sys.executable, HERE / script, *args],
            env=clean_environment({"PYTHONPATH": str(folder)}),
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture
def driver(tmp_path):
    with Driver(f"sqlite:///{tmp_path / 'ours.sqlite3'}") as driver:
        yield driver


@pytest.fixture
def run_import(driver):
    """The command, as `celery -A app tempus import` runs it, on the driver's app and clock."""

    def run(*args, code=0, input=None):
        words = ["import", *map(str, args)]
        result = CliRunner().invoke(
            tempus, words, obj=SimpleNamespace(app=driver.app), input=input, catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def closed_port():
    """A port that this test holds and that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
