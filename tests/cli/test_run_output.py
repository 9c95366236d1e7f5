"""Progress and logs on the command line."""

from types import SimpleNamespace

import pytest
from rich.console import Console

from celery_tempus.api import handle
from celery_tempus.cli import run_output
from celery_tempus.model.progress import Progress
from tests.support.outputs import report


def between_polls(monkeypatch, module, *steps):
    left = iter(steps)
    clock = SimpleNamespace(sleep=lambda _: next(left)(), monotonic=module.time.monotonic)
    monkeypatch.setattr(module, "time", clock)


def test_show_and_logs_print_them_as_text(cli, driver):
    driver.save()
    run_id = driver.jobs.run("job").id
    driver.start()
    assert "Without `logs`" in cli(f"runs logs {run_id}").stderr
    report(driver, run_id, ["[red]one", "two"], Progress(1999, 2000, "[b]rows"), total=5)

    story = cli(f"runs show {run_id[:8]}").stdout
    assert "1,999 of 2,000 (99%): [b]rows" in story
    assert story.endswith("Log of attempt 1\n[red]one\ntwo\n")
    printed = cli(f"runs logs {run_id[:8]}")
    assert (printed.stdout, printed.stderr) == ("[red]one\ntwo\n", "[3 lines not kept]\n")
    assert cli.json(f"runs show {run_id}")["progress"]["done"] == 1999
    assert cli.json(f"runs logs {run_id}")["line_count"] == 5
    assert "no attempt 2" in cli(f"runs logs {run_id} --attempt 2", 1).stderr


def test_following_prints_each_line_once_through_a_retry_and_ends_with_the_run(cli, driver, monkeypatch):
    driver.save(logs=True, retry={"attempts": 2, "delay": 0})
    run_id, claims = driver.jobs.run("job").id, []
    between_polls(
        monkeypatch,
        run_output,
        lambda: (claims.append(driver.start()), report(driver, run_id, "ab")),
        lambda: (report(driver, run_id, "bc", total=3), driver.finish(claims[0], ValueError())),
        lambda: None,
        lambda: (claims.append(driver.start()), report(driver, run_id, "d", attempt=2)),
        lambda: (report(driver, run_id, "yz", attempt=2, total=9), driver.finish(claims[1])),
    )
    printed = cli(f"runs logs {run_id} --follow").output
    assert printed.splitlines() == ["a", "b", "c", "Attempt 2:", "d", "[6 lines not kept]", "y", "z"]
    assert cli(f"runs logs {run_id} --follow --attempt 1").stdout == "b\nc\n"


@pytest.mark.parametrize("is_terminal", [True, False])
def test_waiting_draws_a_bar_only_on_a_terminal(cli, driver, monkeypatch, is_terminal):
    monkeypatch.setattr(Console, "is_terminal", is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    driver.save()
    claims = []
    between_polls(
        monkeypatch,
        handle,
        lambda: claims.append(driver.start()),
        lambda: report(driver, claims[0].header.run_id, progress=Progress(1, 4, "[b]rows")),
        lambda: driver.finish(claims[0]),
    )
    drawn = cli("jobs run job --wait").stderr
    assert ("1 of 4 (25%): [b]rows" in drawn) == ("━" in drawn) == is_terminal


def test_the_log_of_a_workflow_points_to_its_steps(cli, driver):
    run_id = cli.json("runs submit --workflow '{chain: [{task: a}, {task: b}]}'")["ids"][0]
    assert "Each of its steps has a log" in cli(f"runs logs {run_id}").stderr
