from datetime import timedelta

import pytest
from celery.schedules import crontab

from celery_tempus import Cron, Every
from tests.scheduler.stepping import HOUR, history, move_to, move_to_start_of_hour, next_run_at, save

HOURLY = {"task": "shop.work", "schedule": HOUR}


def test_scheduled_is_found_wherever_it_is_written(cluster):
    package = cluster.folder / "billing"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "tasks.py").write_text(
        "from celery import shared_task\n"
        "from celery_tempus import scheduled\n"
        "@scheduled('@daily')\n@shared_task\ndef invoice(): ...\n"
    )
    cluster.write_app("""
        app.autodiscover_tasks(["billing"])

        @scheduled("@daily")
        @app.task
        def above(): ...

        @app.task(bind=True)
        @scheduled("@daily")
        def below(self): ...

        @shared_task
        @scheduled("@daily")
        def below_shared(): ...

        @app.task(autoretry_for=(OSError,))
        @scheduled("@daily")
        def retrying(): ...

        @scheduled("@daily", name="one", args=[1])
        @app.task
        @scheduled("@daily", name="two", args=[2])
        def stacked(number): ...

        @scheduled("@daily", name="twice")
        @app.task
        def first(): ...

        @scheduled("@daily", name="twice")
        @app.task
        def second(): ...

        @scheduled("@daily")
        @app.task
        def needs_an_argument(number): ...
    """)
    move_to_start_of_hour(cluster)
    beat = cluster.beat()
    beat.wait_for_log("Declared jobs")
    own = ["shop.above", "shop.below", "shop.below_shared", "shop.retrying", "billing.tasks.invoice"]
    expected = {**{name: name for name in own}, "one": "shop.stacked", "two": "shop.stacked"}
    assert {job.name: job.task for job in cluster.tempus.jobs} == expected
    assert "'twice' is refused: it is declared twice" in beat.log
    assert "'shop.needs_an_argument' is refused: args: the arguments do not fit" in beat.log

    move_to(cluster, next_run_at(cluster, "one"))
    assert {run.job for run in cluster.wait_for_runs(state="sent", count=len(expected))} == expected.keys()


def test_an_interval_longer_than_the_time_between_restarts_keeps_its_grid(cluster, start_beat):
    beat = start_beat({"hourly": HOURLY})
    first = next_run_at(cluster, "hourly")
    for thirds in range(-2, 5):
        beat.stop()
        move_to(cluster, first + thirds * HOUR / 3)
        beat = start_beat({"hourly": HOURLY})
    assert history(cluster, "hourly") == [(first, "sent"), (first + HOUR, "sent")]


def test_a_removed_entry_is_paused_with_its_history_until_it_is_declared_again(cluster, start_beat):
    both = {"kept": HOURLY, "removed": HOURLY}
    beat = start_beat(both)
    instant = save(cluster, "saved", Every(hours=1)) + timedelta(seconds=1)
    beat.work_at(instant)
    beat.stop()
    assert not cluster.tempus.jobs.get("removed").paused

    beat = start_beat({"kept": HOURLY})
    beat.work_at(instant + HOUR)
    removed = cluster.tempus.jobs.get("removed")
    assert removed.paused
    assert "declares" in removed.pause_reason
    assert [len(history(cluster, name)) for name in ("kept", "saved", "removed")] == [2, 2, 1]
    beat.stop()

    start_beat(both).work_at(instant + 2 * HOUR)
    assert [state for _, state in history(cluster, "removed")] == ["sent", "sent"]


def test_a_deploy_changes_what_is_declared_and_keeps_what_an_operator_set(cluster, start_beat):
    start_beat({"job": {**HOURLY, "args": [1], "options": {"queue": "old"}}}).stop()
    jobs = cluster.tempus.jobs
    jobs.save({**jobs.get("job").to_data(), "timeout": 30, "args": [99]})
    jobs.pause("job", "Stocktaking.")
    start_beat({"job": {**HOURLY, "args": [2]}})
    job = jobs.get("job")
    assert (job.args, job.queue, job.timeout) == ([2], None, timedelta(seconds=30))
    assert job.pause_reason == "Stocktaking."


@pytest.mark.parametrize(
    "bad",
    [
        {**HOURLY, "schedule": crontab(minute=[])},
        {**HOURLY, "schedule": "now and then"},
        {**HOURLY, "shedule": 1},
        {**HOURLY, "args": 1},
        {"task": "shop.work"},
        {"schedule": 1},
        None,
    ],
)
def test_a_bad_entry_is_named_in_the_log_and_stops_no_other(cluster, start_beat, caplog, bad):
    beat = start_beat({"bad": bad, "good": HOURLY})
    instant = next_run_at(cluster, "good")
    beat.work_at(instant)
    assert history(cluster, "good") == [(instant, "sent")]
    assert "Job 'bad' is refused" in caplog.text


def test_a_day_that_never_comes_is_refused_and_a_leap_day_is_not(cluster):
    with pytest.raises(ValueError, match="day"):
        save(cluster, "never", "0 0 31 2 *")
    assert save(cluster, "leap", Cron("0 0 29 2 *")).day == 29
