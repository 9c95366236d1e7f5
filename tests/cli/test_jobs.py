import sys
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import pytest

from celery_tempus import Every
from celery_tempus.engine.cluster import queues, replicas
from tests.cli.terminal import fail
from tests.support.driver import Driver, at

NIGHTLY = 'jobs add nightly --task report --cron "0 3 * * *" --timezone Europe/Paris'


@pytest.mark.usefixtures("database_url")
def test_a_job_from_add_to_delete(cli, driver):
    assert "At 03:00, every day" in cli(f"{NIGHTLY} --kwargs '{{n: 1}}' --set 'retry={{attempts: 2}}'").stdout
    first = driver.jobs.get("nightly")
    assert (first.kwargs, first.retry.attempts, first.zone) == ({"n": 1}, 2, "Europe/Paris")
    assert "already a job" in cli(NIGHTLY, 1).stderr

    cli("jobs edit nightly --queue reports --unset retry")
    edited = driver.jobs.get("nightly")
    assert (edited.queue, edited.retry, edited.next_run_at) == ("reports", None, first.next_run_at)

    cli("jobs pause nightly --reason 'the bank is down'")
    cli("jobs edit nightly --every 90s")
    assert "It is paused: the bank is down" in cli("jobs show nightly").stdout
    cli("jobs resume nightly")
    assert (driver.jobs.get("nightly").paused, driver.jobs.get("nightly").schedule) == (False, (Every(90),))
    assert "was not paused" in cli("jobs resume nightly").stdout
    done = [action["action"] for action in cli.json("jobs show nightly")["actions"]]
    assert done == ["resumed", "updated", "paused", "updated", "created"]

    for answer in ("n\n", None):
        assert "--yes" in cli("jobs delete nightly", 1, answer).stderr
    assert driver.jobs.get("nightly")
    cli("jobs delete nightly", input="y\n")
    assert cli.json("jobs list") == []


@pytest.mark.usefixtures("database_url")
def test_listing_filters_and_pages(cli, driver):
    names = [f"job{number:03}" for number in range(510)]
    driver.jobs.save_many({"name": name, "task": "work"} for name in [*names, "100%_Sure"])
    driver.jobs.pause("job001")
    fail(driver, "job002")

    def listed(options):
        return [job["name"] for job in cli.json(f"jobs list {options}")]

    assert listed("") == ["100%_Sure", *names]
    assert listed("--limit 2") == ["100%_Sure", "job000"]
    assert listed("--search %_sure") == ["100%_Sure"]
    assert (listed("--state paused"), listed("--state failing")) == (["job001"], ["job002"])


def test_show_says_why(cli, driver):
    driver.save("nightly", every="1h")
    driver.save("before", then=["nightly"])
    assert "It has not run yet." in cli("jobs show nightly").stdout
    fail(driver, "nightly")
    shown = cli("jobs show nightly").stdout
    for expected in (
        "No beat is running",
        "failed: ConnectionError: the bank is down",
        "before (on success)",
    ):
        assert expected in shown


def test_run_and_backfill_say_that_no_beat_will_start_them(cli, driver):
    cli(NIGHTLY)
    assert "No beat is running" in cli("jobs run nightly").stderr
    assert cli.json("jobs run nightly --wait --timeout 50ms", 4)["state"] == "pending"
    assert "Made 2 runs" in cli("jobs backfill nightly 2020-01-01 2020-01-03").stdout
    assert cli.json("jobs backfill nightly 2020-01-01 2020-01-03")["ids"] == []
    instants = [run.planned_at for run in driver.history() if run.trigger == "backfill"]
    assert instants == [datetime(2020, 1, day, 2, tzinfo=timezone.utc) for day in (1, 2)]


def test_the_editor_gets_masks_and_the_store_keeps_the_secret(
    cli, driver, tmp_path, monkeypatch, in_terminal
):
    driver.save("pay", kwargs={"password": "hunter2"}, queue="slow")
    (tmp_path / "editor.py").write_text(
        "import pathlib, sys\n"
        "file = pathlib.Path(sys.argv[1])\n"
        "assert 'hunter2' not in file.read_text()\n"
        "file.write_text(file.read_text().replace('slow', 'fast'))\n"
    )
    monkeypatch.setenv("VISUAL", f"{sys.executable} editor.py")
    cli("jobs edit pay")
    assert (driver.jobs.get("pay").queue, driver.jobs.get("pay").kwargs) == ("fast", {"password": "hunter2"})


@pytest.fixture
def in_terminal(monkeypatch):
    monkeypatch.setattr(
        "celery_tempus.cli.jobs.sys", SimpleNamespace(stdin=SimpleNamespace(isatty=lambda: True))
    )


def test_an_edit_or_a_deletion_that_someone_has_overtaken_is_refused(cli, driver, in_terminal, monkeypatch):
    def edit(text, extension):
        driver.save("pay", queue="theirs")
        return text.replace("slow", "mine")

    driver.save("pay", queue="slow")
    monkeypatch.setattr("click.edit", edit)
    refusal = cli("jobs edit pay", code=1).stderr
    assert "has been changed" in refusal
    assert "queue: mine" in refusal
    monkeypatch.setattr("click.confirm", lambda *_, **__: driver.save("pay", queue="later"))
    assert "has been changed" in cli("jobs delete pay", code=1).stderr
    assert driver.jobs.get("pay").queue == "later"


def test_a_backfill_is_counted_first(cli, driver, in_terminal):
    driver.save("nightly", schedule="0 3 * * *")
    assert "It would make 3,653 runs" in cli("jobs backfill nightly 2010-01-01 2020-01-02 --dry-run").stdout
    asked = cli("jobs backfill nightly 2010-01-01 2020-01-02", code=1, input="n\n").stderr
    assert "Make 3,653 runs, from 2010-01-01 03:00" in asked
    assert driver.history() == []
    assert "Made 1 run." in cli("jobs backfill nightly 2020-01-01 2020-01-02", input="y\n").stdout
    assert "1 run, from" in cli("jobs show nightly").stdout


def test_what_will_not_run_as_expected_is_said(cli):
    saved = cli("jobs add old --task t --cron @daily --set ends_at=2001-01-01 --set then=missing")
    assert "no instant left" in saved.stdout
    assert "there is no such job" in saved.stderr
    assert "ended" in cli("jobs list --state ended").stdout
    assert "runs at once" in " ".join(cli("jobs add past --task t --at 2001-01-01").stdout.split())
    cli("jobs delete past --yes")
    assert "deleted it" in cli("jobs show past", code=1).stderr


def test_editing_a_declared_field_warns(cli):
    cli.sync("- {name: a, task: t, queue: slow}")
    assert "jobs.yaml declares `queue`" in cli("jobs edit a --queue fast").stderr
    assert cli("jobs edit a --set timeout=5m").stderr == ""


def test_preview_marks_daylight_saving(cli, tmp_path):
    shown = cli("preview '30 2 * * *' --timezone Europe/Paris --after 2027-03-27 -n 2").stdout
    assert "Sun 2027-03-28 03:00:00 CEST" in shown
    assert "skip 02:30" in shown
    assert "02:30 comes twice" in shown.partition("Daylight saving in the coming year")[2]
    found = cli.json("preview 90s -n 2")
    first, second = (datetime.fromisoformat(at["local"]) for at in found["instants"])
    assert (second - first, found["surprises"]) == (timedelta(seconds=90), [])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("database_url")
def test_migrate(cli):
    assert "CREATE TABLE IF NOT EXISTS tempus_jobs" in cli("migrate --sql").stdout
    assert "up to date" in cli("migrate").stdout
    status = cli.json("status", 1)
    assert [problem["kind"] for problem in status["problems"]] == ["no_scheduler"]


def test_show_looks_past_a_backfill_and_a_streak_of_skips(cli, url, cleanup):
    driver = cleanup.enter_context(Driver(url))
    driver.save(every=60)
    driver.tick(60, ValueError("today"))
    driver.jobs.backfill("job", at(-3000), at(0))
    driver.work()
    assert cli.json("jobs show job")["why"][-2:] == [
        "The run of 2030-01-01 00:01:00 UTC failed: ValueError: today",
        "Dead letters that nobody has handled: 1.",
    ]
    driver.move_to(120)
    driver.plan()
    driver.start()
    for minute in range(3, 50):
        driver.tick(60 * minute)
    assert "The run of 2030-01-01 00:02:00 UTC is running on worker." in cli.json("jobs show job")["why"]


def test_show_tells_a_queue_without_a_worker_and_a_beat_without_a_broker(cli, driver):
    driver.save()
    driver.jobs.run("job")
    driver.dispatch(tracked=False)
    assert "no worker has reported" in cli.json("jobs show job")["why"][-1]
    driver.store.write(queues.note_unserved, ["celery"])
    driver.store.write(replicas.join, replicas.Identity("beat", "beat@host", "driven"), {})
    driver.store.write(lambda tx: tx.execute(tx.tables.replicas.update().values(broker_error="refused")))
    first, *_, last = cli.json("jobs show job")["why"]
    assert "broker is probably down" in first
    assert "which has no worker" in last


def test_edit_turns_a_task_into_a_request_and_back(cli, driver):
    driver.save(args=[1])
    cli("jobs edit job --http https://example.com/")
    assert (driver.jobs.get("job").task, driver.jobs.get("job").args) == ("tempus.http", [])
    cli("jobs edit job --task work")
    assert (driver.jobs.get("job").task, driver.jobs.get("job").kwargs) == ("work", {})
    assert "is no project" in cli("jobs add Billing/job --http /ok", 1).stderr


def test_only_its_owner_reads_an_export_with_secrets(cli, driver, tmp_path):
    driver.save(kwargs={"password": "abc"})
    cli("export jobs.yaml")
    cli("export jobs.yaml --reveal")
    assert (tmp_path / "jobs.yaml").stat().st_mode & 0o777 == 0o600


def test_changed_limits_hold_for_a_projects_stored_jobs(cli, driver):
    cli("projects add team --task kept --task withdrawn")
    for task in ("kept", "withdrawn"):
        cli(f"jobs add team/{task} --task {task} --every 1h")
    before = driver.jobs.get("team/kept")
    said = cli("projects edit team --task kept --queue own").stderr
    kept, withdrawn = driver.jobs.list()
    assert (kept.queue, kept.paused, kept.next_run_at) == ("own", False, before.next_run_at)
    assert withdrawn.pause_reason == "Its project may no longer run withdrawn."
    assert "no longer allowed: 1 (team/withdrawn)." in said
    assert "moved to the queue own: 2 (team/kept, team/withdrawn)." in said
    driver.save("team/operators", queue="heavy")
    cli("projects edit team --env TOKEN")
    assert (driver.jobs.get("team/operators").queue, driver.jobs.get("team/operators").paused) == (
        "heavy",
        False,
    )
