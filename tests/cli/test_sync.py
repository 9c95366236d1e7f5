import json
import subprocess
from datetime import date, datetime, timezone
from decimal import Decimal
from pathlib import Path

import pytest

from tests.cli.terminal import Terminal

BOTH = "- {name: a, task: t, queue: slow, timeout: 5m}\n- {name: b, task: t}\n"


def paused(driver):
    return [job.name for job in driver.jobs if job.paused]


@pytest.mark.usefixtures("database_url")
def test_the_merge_and_its_dry_run(cli, driver):
    assert "2 created" in cli.sync(BOTH).stdout
    cli("jobs edit a --set priority=3")
    cli("jobs pause a")
    changed = BOTH.replace("slow, timeout: 5m", "fast")
    assert cli.sync(changed, options="--dry-run").stdout.splitlines() == [
        "~ a",
        '    queue: "slow" -> "fast"',
        "    timeout: 300 -> (default)",
        "1 unchanged, 1 updated. This was a dry run: nothing was changed.",
    ]
    assert driver.jobs.get("a").queue == "slow"
    cli.sync(changed)
    job = driver.jobs.get("a")
    assert (job.queue, job.timeout, job.priority, job.paused) == ("fast", None, 3, True)
    assert [change["action"] for change in cli.json("sync jobs.yaml")] == ["unchanged"] * 2


@pytest.mark.usefixtures("database_url")
def test_prune_pauses_only_what_this_file_has_dropped(cli, driver):
    driver.save("by-hand")
    cli.sync("- {name: other, task: t}", "other.yaml")
    cli.sync(BOTH)
    only_a = BOTH.splitlines()[0]
    cli.sync(only_a)
    assert "- b (paused" in cli.sync(only_a, options="--prune --dry-run").stdout
    for empty in ("", "# nothing\n", "jobs:\n", "[]"):
        assert "declares no job" in cli.sync(empty, options="--prune", code=1).stderr
    cli.sync(f"{only_a}\n- {{name: b, tsak: t}}", options="--prune", code=3)
    cli.sync(f"{only_a}\n- {{nmae: b, task: t}}", options="--prune", code=3)
    assert paused(driver) == []
    cli.sync(only_a, options="--prune")
    assert paused(driver) == ["b"]
    assert "b (resumed)" in cli.sync(BOTH).stdout
    assert paused(driver) == []


def test_a_bad_job_is_named_and_stops_no_other(cli, driver):
    text = "- {name: a, task: t, timeout: soon}\n- {name: b, task: t}\n- {nmae: c, task: t}\n- d"
    first, second, third = cli.sync(text, code=3).stderr.splitlines()
    assert first.startswith("Job 'a' is refused: timeout:")
    assert second.startswith("jobs.yaml, entry 3:")
    assert "did you mean 'name'" in second
    assert third.startswith("jobs.yaml, entry 4:")
    assert [job.name for job in driver.jobs] == ["b"]


def test_a_file_owns_its_jobs_by_its_path_in_the_repository(cli, driver, monkeypatch):
    origins = {
        "one": "git@example.com:team/shop.git",
        "two": "https://me:token@example.com/team/shop",
        "other": "https://example.com/team/bank.git",
    }
    for folder, origin in origins.items():
        Path(folder, "ops").mkdir(parents=True)
        for command in (["init", "-q"], ["remote", "add", "origin", origin]):
            subprocess.run(["git", "-C", folder, *command], check=True)
    cli.sync(BOTH, "one/ops/jobs.yaml")
    cli.sync("- {name: unrelated, task: t}", "other/ops/jobs.yaml", options="--prune")
    assert [job.name for job in driver.jobs if job.paused] == []
    monkeypatch.chdir("two/ops")
    cli.sync(BOTH.replace("slow", "fast"))
    assert "already declared by team/shop:ops/jobs.yaml" in cli.sync(BOTH, "moved.yaml", code=3).stderr
    cli("sync - --source team/shop:ops/jobs.yaml", input=BOTH)
    assert driver.jobs.get("a").queue == "slow"


@pytest.mark.parametrize("format", ["yaml", "json", "toml"])
def test_export_round_trips(format, cli, driver):
    when = datetime(2027, 3, 1, 9, tzinfo=timezone.utc)
    texts = ["no", "08:30", "007", "1e3", "*/5", "null", "2027-03-01", "<<", "é\n\x85\u2028 ", ""]
    driver.save(
        "everything",
        schedule=["*/5 * * * *", {"every": "90s"}, {"at": when}, {"cron": "0 3 * * *", "gap": "skip"}],
        timezone="Europe/Paris",
        ends_at="2999-01-01",
        args=[when, date(2027, 3, 1), Decimal("1.10"), b"\xff", 1e30, 1e-7, "amqp://me:hunter2@host", *texts],
        kwargs={"password": "hunter2", "on": {"api_key": 1234}, "1": True},
        retry={"delays": [1, "1m"], "on": ["OSError"]},
        then=[{"job": "no", "on": "failure"}],
    )
    driver.save("no", paused=True)
    before = [job.to_data() for job in driver.jobs]
    assert "Secrets are masked" in cli(f"export masked.{format}").stderr
    assert "hunter2" not in Path(f"masked.{format}").read_text(encoding="utf-8")
    assert cli(f"sync masked.{format}").stdout == "2 unchanged.\n"
    assert [job.to_data() for job in driver.jobs] == before

    other = Terminal("sqlite:///other.sqlite3")
    assert "masked value" in other(f"sync masked.{format} --dry-run", 3).stderr
    cli(f"export whole.{format} --reveal")
    other(f"sync whole.{format}")
    assert other.json("export --reveal") == cli.json("export --reveal")


def test_what_a_format_cannot_hold(cli, driver):
    driver.save(args=["\ud800"])
    assert "Export as JSON" in cli("export", 1).stderr
    assert cli.json("export")[0]["args"] == ["\ud800"]
    driver.save(args=[None])
    assert "TOML has no null" in cli("export jobs.toml", 1).stderr
    assert not Path("jobs.toml").exists()


def test_ten_thousand_jobs_twice(cli, driver):
    jobs = [
        {"name": f"job{n}", "task": "t", "schedule": f"{n % 60} * * * *", "args": [n]} for n in range(10_000)
    ]
    shown = cli.sync(json.dumps(jobs), "jobs.json").stdout.splitlines()
    assert shown[-2:] == ["and 9,950 more", "10,000 created."]
    before = driver.jobs.get("job9999")
    assert cli("sync jobs.json --prune").stdout == "10,000 unchanged.\n"
    assert driver.jobs.get("job9999").updated_at == before.updated_at


def test_a_number_that_json_lacks_survives_an_export(cli, driver):
    driver.save(args=[float("inf")])
    cli("export jobs.toml")
    assert cli("sync jobs.toml").stdout == "1 unchanged.\n"
    assert cli.json("jobs list")[0]["args"] == ["Infinity"]


def test_syncing_an_export_leaves_pruned_jobs_with_their_file(cli, driver):
    cli.sync(BOTH)
    cli.sync("- {name: b, task: t}", options="--prune")
    cli("export all.yaml")
    assert "2 unchanged" in cli("sync all.yaml").stdout
    cli.sync(BOTH)
    assert paused(driver) == []
