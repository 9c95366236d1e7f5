import errno
import math
import os
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import pytest

from celery_tempus.db.clock import Clock
from celery_tempus.model.outcome import Outcome
from tests.cli.terminal import Terminal, fail
from tests.support.driver import Driver

WHEN = datetime(2027, 3, 1, 9, tzinfo=timezone.utc)


@pytest.fixture
def letters(driver):
    driver.save("a", args=[WHEN, "é"])
    driver.save("b")
    return [fail(driver, job) for job in "aab"]


def waiting(cli):
    return [run["id"] for run in cli.json("dlq list")][::-1]


@pytest.mark.usefixtures("database_url")
def test_replay_and_discard(cli, driver, letters):
    first, second, third = letters
    assert waiting(cli) == letters
    replay = cli.json(f"dlq replay {first[:8]} --args '[1]'")["done"][first]
    assert (driver.runs.get(replay).parent_id, driver.runs.get(replay).args) == (first, [1])
    assert "already been handled" in cli(f"dlq replay {first}", 1).stderr
    assert list(cli.json(f"dlq replay {first} {second}", 3)["done"]) == [second]
    assert "Discard 1 dead letter?" in cli("dlq discard --job b", 1).stderr
    assert waiting(cli) == [third]
    cli("dlq discard --all --yes")
    assert (waiting(cli), driver.runs.get(third).state) == ([], "failed")


def test_a_group_is_found_and_only_what_was_counted_is_discarded(cli, driver, letters, monkeypatch):
    assert [(group["name"], group["number"]) for group in cli.json("dlq groups")] == [("a", 2), ("b", 1)]
    assert "terminal.py:" in cli("dlq groups --search BANK").stdout
    assert "No dead letter matches" in cli("dlq list --search nothing").output
    later = []
    monkeypatch.setattr("click.confirm", lambda *_, **__: later.append(fail(driver, "a")) or True)
    assert "Discarded 2 dead letters" in cli(f"dlq discard --like {letters[0][:8]}").stdout
    assert waiting(cli) == [letters[2], *later]


@pytest.mark.usefixtures("database_url")
def test_purged_letters_return_once_and_handled_ones_never(cli, letters):
    cli("dlq export out.jsonl --purge", 1)
    assert not Path("out.jsonl").exists()
    cli("dlq export out.jsonl --purge --yes")
    assert waiting(cli) == []
    assert Path("out.jsonl").stat().st_mode & 0o077 == 0
    assert cli.json("dlq import out.jsonl") == {"added": 3, "known": 0, "refused": []}
    cli(f"dlq replay {letters[0]}")
    assert cli.json("dlq import out.jsonl") == {"added": 0, "known": 3, "refused": []}
    assert waiting(cli) == letters[1:]


@pytest.mark.usefixtures("database_url")
def test_letters_move_to_another_store(cli, driver):
    with Driver("sqlite:///old.sqlite3", Clock()) as old:
        old.save("a", args=[WHEN, "é", math.inf])
        before = old.runs.get(fail(old, "a"))
    exported = Terminal("sqlite:///old.sqlite3")("dlq export").stdout
    assert "Added 1 dead letter; 1 already known" in cli("dlq import -", input=exported * 2).stdout
    assert replace(driver.runs.get(before.id), sent_at=before.sent_at, created_at=before.created_at) == before
    cli("dlq replay --all")
    assert [run.args for run in driver.work()] == [[WHEN, "é", math.inf]]


def test_nothing_is_purged_unless_the_file_is_on_the_disk(cli, letters, monkeypatch):
    Path("earlier.jsonl").write_text("precious")
    assert "exists" in cli("dlq export earlier.jsonl --purge -y", 1).stderr
    assert Path("earlier.jsonl").read_text() == "precious"
    assert "Nothing was purged" in cli("dlq export absent/out.jsonl --purge -y", 1).stderr

    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space left" in cli("dlq export out.jsonl --purge -y", 1).stderr
    assert (waiting(cli), list(Path().glob("*out.jsonl*"))) == (letters, [])


def test_a_masked_letter_is_neither_purged_nor_imported(cli, driver):
    driver.save("pay", kwargs={"password": "hunter2"})
    letter, other = fail(driver, "pay"), Terminal("sqlite:///other.sqlite3")
    assert "stay in the queue" in cli("dlq export masked.jsonl --purge -y").stderr
    assert "hunter2" not in Path("masked.jsonl").read_text()
    assert waiting(cli) == [letter]
    assert "--reveal" in other("dlq import masked.jsonl", 1).stderr
    cli("dlq export whole.jsonl --purge -y --reveal")
    other("dlq import whole.jsonl")
    assert waiting(cli) == []
    assert "hunter2" in other("dlq export --reveal").stdout


def test_a_bad_line_is_named_and_stops_no_other(cli, letters):
    first, second, third = cli("dlq export").stdout.splitlines()
    Path("in.jsonl").write_bytes(f"\ufeff{first}\r\n\r\n{second[:50]}\r\n{third}".encode())
    other = Terminal("sqlite:///other.sqlite3")
    assert "Line 3 is not a dead letter" in other("dlq import in.jsonl", 3).stderr
    assert waiting(other) == [letters[0], letters[2]]
    Path("in.jsonl").write_text(first, encoding="utf-16")
    assert "Save the file as UTF-8" in other("dlq import in.jsonl", 1).stderr


def test_a_letter_keeps_its_reply_and_any_text(cli, driver):
    with Driver("sqlite:///old.sqlite3", Clock()) as old:
        old.save(args=["caf\udce9"])
        old.jobs.run("job")
        (before,) = old.work(Outcome("failed", result='{"status": 503}'))
    Terminal("sqlite:///old.sqlite3")("dlq export out.jsonl")
    cli("dlq import out.jsonl")
    after = driver.runs.get(before.id)
    assert (after.args, after.result) == (["caf\udce9"], {"status": 503})


def test_an_indented_file_is_refused_by_line(cli, driver):
    driver.save()
    Path("out.jsonl").write_text('[\n  {"id": "1"}\n]\n')
    assert "Line 1 is not a dead letter: each line must" in cli("dlq import out.jsonl", 1).stderr
