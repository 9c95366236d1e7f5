"""The manual's quick start, run as written on the package as a user would install it."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.process import Process, clean_environment
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv"]

pytestmark = pytest.mark.timeout(600)  # An empty download cache takes a while to fill.


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def quick_start():
    """The app's source, the commands that start it, the one that prints its runs, and those that follow."""
    blocks = re.findall(r"^```\w*\n(.*?)^```$", (ROOT / "docs/index.md").read_text("utf-8"), re.M | re.S)
    source, starting, print_runs, following = blocks
    return source, starting.splitlines(), print_runs, following


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)  # By way of the sdist.
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(params=["wheel", "git"])
def requirement(request):
    if request.param == "wheel":
        return request.getfixturevalue("wheel")
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


def test_the_wheel_carries_types_revisions_and_the_console(wheel):
    with zipfile.ZipFile(wheel) as archive:
        carried = set(archive.namelist())
    revisions = (ROOT / "celery_tempus/db/revisions").rglob("*.py")
    console = (ROOT / "celery_tempus/flower").glob("[!_]*/*")
    expected = {path.relative_to(ROOT).as_posix() for path in [*revisions, *console]}
    assert expected
    assert expected | {"celery_tempus/py.typed"} <= carried


@pytest.mark.parametrize("pins", ["", "celery~=5.6.2 redis~=5.2.1 flower~=2.0.1", "celery[redis]==5.4.0"])
def test_a_fresh_install_runs_the_quick_start(requirement, pins, redis_server, tmp_path, cleanup, show_logs):
    source, commands, print_runs, following = quick_start()
    assert 'os.environ.get("BROKER_URL"' in source, "the example must use this test's Redis"
    (tmp_path / "shop.py").write_text(source, "utf-8")

    binaries = tmp_path / "venv" / "bin"
    run(*UV, "venv", "--python", sys.executable, binaries.parent, cwd=tmp_path)
    run(*UV, "pip", "install", "--python", binaries / "python", requirement, *pins.split(), cwd=tmp_path)

    path = f"{binaries}{os.pathsep}{os.environ['PATH']}"
    env = clean_environment({"PATH": path, "PYTHONPATH": "", "BROKER_URL": redis_server.url})
    shell = {"cwd": tmp_path, "env": env}
    origin = run("python", "-c", "import celery_tempus; print(celery_tempus.__file__)", **shell)
    assert Path(origin).is_relative_to(binaries.parent)

    processes = []
    show_logs(processes)
    for number, command in enumerate(commands, 1):
        process = Process(["sh", "-c", command], tmp_path / f"command{number}.log", **shell)
        processes.append(cleanup.enter_context(process))

    wait_for((tmp_path / "tempus.sqlite3").exists, "the default store to appear", timeout=60)
    wait_for(lambda: "succeeded" in run("sh", "-c", print_runs, **shell), "a run to succeed", timeout=60)
    assert "It is paused" in run("sh", "-ec", following, **shell)
