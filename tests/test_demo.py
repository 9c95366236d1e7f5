import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.family import is_live
from tests.support.process import Process, clean_environment
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[1]


@pytest.fixture
def start_demo(tmp_path, cleanup, show_logs):
    def start(*variables):
        # In the environment that runs the tests, which make must take as installed.
        make = ["make", "demo", f"VENV={sys.prefix}", f"--assume-old={sys.prefix}/.installed", *variables]
        # Drawn as on a terminal, the live table reaches the log while the demo runs.
        terminal = {"TTY_COMPATIBLE": "0"} if variables else {"FORCE_COLOR": "1", "TERM": "xterm"}
        env = clean_environment({"TMPDIR": str(tmp_path), "MAKEFLAGS": "", **terminal})
        demo = cleanup.enter_context(Process(make, tmp_path / "demo.log", cwd=ROOT, env=env))
        show_logs([demo])
        demo.wait_for_log("The console is at")
        return demo

    return start


def celery_processes(folder):
    """Found by working directory, so that orphans count."""
    everything = psutil.process_iter(["cwd", "cmdline"])
    inside = [process for process in everything if Path(process.info["cwd"] or "/").is_relative_to(folder)]
    return [process for process in inside if "celery" in (process.info["cmdline"] or []) and is_live(process)]


def assert_nothing_is_left(folder):
    assert celery_processes(folder) == []
    assert list(folder.glob("tempus-demo-*")) == []


def assert_the_console_is_lively(address):
    def jobs_page():
        with suppress(httpx.TransportError):
            return httpx.get(f"{address}/jobs", trust_env=False).raise_for_status().text

    page = wait_for(jobs_page, "Flower to listen")
    for text in ("charge-cards", "state-succeeded", "New job"):
        assert text in page


def test_it_stops_by_itself_and_prints_the_runs(start_demo, tmp_path):
    demo = start_demo("SECONDS=20")
    assert demo.wait(timeout=90) == 0
    assert re.search(r"count-orders +succeeded .* new orders", demo.log)
    assert re.search(r"charge-cards +failed", demo.log)
    assert_nothing_is_left(tmp_path)


def test_it_shows_runs_live_and_stops_on_ctrl_c(start_demo, tmp_path):
    demo = start_demo()
    demo.wait_for_log("succeeded")
    wait_for(lambda: re.search(r"EUR paid|Step shop", demo.log), "the workflow to end", 120)
    assert celery_processes(tmp_path)
    demo.wait_until(lambda: re.search(r"import-products.*running.*━", demo.log), "a progress bar")
    assert_the_console_is_lively(re.search(r"The console is at (\S+)", demo.log)[1])
    os.killpg(demo.pid, signal.SIGINT)
    demo.wait(timeout=60)
    assert "succeeded" in demo.log.partition("Stopping...")[2]
    assert "Traceback" not in demo.log
    assert_nothing_is_left(tmp_path)


def test_it_fails_with_the_log_when_beat_dies(start_demo, tmp_path):
    demo = start_demo()
    demo.wait_for_log("succeeded")
    (beat,) = [process for process in map(psutil.Process, demo.children()) if "beat" in process.cmdline()]
    beat.kill()
    assert demo.wait(timeout=60) != 0
    assert "beat: Starting..." in demo.log
    assert "beat exited with -9" in demo.log
    assert_nothing_is_left(tmp_path)
