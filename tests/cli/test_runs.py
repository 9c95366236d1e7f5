import json
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest

from tests.cli.terminal import fail


@pytest.mark.usefixtures("database_url")
def test_finding_reading_and_cancelling_runs(cli, driver):
    driver.save("a")
    driver.save("b")
    failed = fail(driver, "a")
    waiting = driver.jobs.run("b").id

    def listed(options):
        return [run["id"] for run in cli.json(f"runs list {options}")]

    assert listed("") == listed("--since 1h") == listed("--state failed --state pending") == [waiting, failed]
    assert listed("--job a") == listed("--state failed") == listed("--queue celery") == [failed]
    assert listed("--since 2999-01-01") == []
    assert "newest 1" in cli("runs list --limit 1").stderr

    story = cli(f"runs show {failed[:8]}").stdout
    for expected in ("failed, a dead letter", "Traceback (most recent call last)", "the bank is down"):
        assert expected in story
    assert "already ended" in cli(f"runs cancel {failed[:8]}", 1).stderr
    cli(f"runs cancel {waiting[:8]}")
    assert driver.runs.get(waiting).state == "cancelled"


def test_runs_are_cancelled_by_filter_after_a_count(cli, driver, monkeypatch):
    driver.save("a", schedule="@daily")
    driver.jobs.backfill("a", *(datetime(2020, 1, day, tzinfo=timezone.utc) for day in (1, 3)))
    by_hand = driver.jobs.run("a").id
    assert "Cancel 3 runs?" in cli("runs cancel --job a --trigger backfill", 1).stderr
    for unclear in ("", "--by planned", f"{by_hand} --job a", "--all --job a"):
        cli(f"runs cancel {unclear}", 2)
    assert "no job named 'typo'" in cli("runs cancel --job typo", 1).stderr
    assert "Cancelled 3 runs." in cli("runs cancel --by planned --until 2021-01-01 -y").stdout

    later = []
    monkeypatch.setattr("click.confirm", lambda *_, **__: later.append(driver.jobs.run("a").id) or True)
    assert cli.json("runs cancel --all")["done"] == {by_hand: "cancelled"}
    assert [run.id for run in driver.history(state="pending")] == later
    assert "cancelled 3 runs" in cli("jobs show a").stdout


def test_calls_are_found_by_the_name_that_the_list_shows(cli, driver):
    driver.save("job", task="shop.mail")
    driver.jobs.run("job")
    call = driver.submit(driver.app.signature("shop.mail"))
    assert [run["id"] for run in cli.json("runs list --job shop.mail")] == [call.id]
    assert len(cli.json("runs list --task shop.mail")) == 2


@pytest.mark.usefixtures("database_url")
def test_a_prefix_must_be_unique(cli, driver):
    driver.save("a")
    starts = [driver.jobs.run("a").id[0] for _ in range(17)]
    assert "Several runs" in cli(f"runs show {max(starts, key=starts.count)}", 1).stderr
    assert "There is no run" in cli("runs show %", 1).stderr


@pytest.mark.usefixtures("database_url")
def test_tail_prints_each_change_once(cli, driver, monkeypatch):
    driver.save("a")
    driver.save("other")
    fail(driver, "a")
    earlier = fail(driver, "a")
    ids = []

    def between_looks():
        ids.append(driver.jobs.run("a").id)
        driver.jobs.run("other")
        yield
        yield
        driver.work()
        yield
        raise KeyboardInterrupt

    steps = between_looks()
    monkeypatch.setattr("celery_tempus.cli.runs.time", SimpleNamespace(sleep=lambda _: next(steps)))
    lines = cli("runs tail --job a -n 1 --json").stdout.splitlines()
    changes = [(run["id"], run["state"]) for run in map(json.loads, lines)]
    assert changes == [(earlier, "failed"), (ids[0], "pending"), (ids[0], "succeeded")]

    steps = between_looks()
    lines = cli("runs tail -n 0 --state succeeded").stdout.splitlines()
    assert [line.split()[2:] for line in lines] == [["succeeded", "a"], ["succeeded", "other"]]
