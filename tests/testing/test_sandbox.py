from datetime import timedelta
from unittest.mock import patch

import pytest
from celery import Task, chord
from celery.exceptions import SoftTimeLimitExceeded
from celery.exceptions import TimeoutError as CeleryTimeout
from celery.schedules import crontab, schedule

from celery_tempus import Link, Retry, RunFailed, SingletonTask, TempusTask, current_run, scheduled
from tests.support.driver import START, at, offsets


def starts(run):
    return [(attempt.started_at - START).total_seconds() for attempt in run.attempts]


def test_each_instant_is_visited_in_order_with_its_links(sandbox, task, app):
    @scheduled("0 3 * * *", name="report", queue="reports", then=[Link("mail", delay=30, pass_result=True)])
    @task()
    def report():
        return current_run().planned_at.day

    @scheduled(name="mail")
    @task()
    def mail(day):
        return [day, app.now().strftime("%X")]

    runs = sandbox.advance("3d")

    assert [run.result for run in runs] == [1, [1, "03:00:30"], 2, [2, "03:00:30"], 3, [3, "03:00:30"]]
    assert (runs[0].queue, runs[1].parent_id) == ("reports", runs[0].id)
    assert sandbox.now == START + timedelta(days=3)
    assert sandbox.advance() == []


@pytest.mark.tempus(start="2030-03-30T12:00:00Z")
def test_beat_schedule_entries_cross_daylight_saving(sandbox, task, app):
    task(name="work")(lambda: None)
    app.conf.update(timezone="Europe/Paris", beat_schedule={"w": {"task": "work", "schedule": crontab(0, 9)}})
    assert [run.planned_at.hour for run in sandbox.advance(to="2030-04-01T09:00:00")] == [7, 7]


def test_a_schedule_in_code_sees_the_manual_clock(sandbox, task, app):
    class Custom(schedule):
        def is_due(self, last_run_at):
            return super().is_due(last_run_at)

    task(name="work")(lambda: None)
    app.conf.beat_schedule = {"w": {"task": "work", "schedule": Custom(600)}}
    assert offsets(sandbox.advance("30m")) == [600, 1200, 1800]


@pytest.mark.parametrize(("catch_up", "ran"), [("latest", [180]), ("all", [60, 120, 180]), ("none", [])])
def test_downtime_leaves_it_to_catch_up(sandbox, task, catch_up, ran):
    scheduled("* * * * *", catch_up=catch_up)(task(name="work")(lambda: None))
    runs = sandbox.downtime(210)
    assert offsets(run for run in runs if run.state == "succeeded") == ran
    assert sum(run.state == "missed" for run in runs) == (catch_up != "all")
    assert offsets(sandbox.advance(30)) == [240]


def test_retries_overlap_and_dead_letters(sandbox, task, tempus):
    @scheduled("* * * * *", name="flaky", retry=Retry(delays=[50, 20], attempts=3, jitter=False))
    @task()
    def flaky():
        raise OSError("down")

    failed, skipped = sandbox.advance(150)
    assert (failed.state, starts(failed), skipped.state) == ("failed", [60, 110, 130], "skipped")
    assert "OSError: down" in failed.traceback

    with patch.object(app_task := tempus.app.tasks[flaky.name], "run", return_value="mended"):
        tempus.dlq.replay(job="flaky")
        assert [(run.trigger, run.result) for run in sandbox.advance()] == [("replay", "mended")]
    assert "run" not in vars(app_task)


def test_celerys_own_retries_wait_on_the_clock(sandbox, task, tempus):
    class Custom(Task):
        def __call__(self, *args, **kwargs):
            return super().__call__(*args, **kwargs)

    @task(bind=True, base=Custom)
    def by_hand(self):
        if self.request.retries < 2:
            raise self.retry(countdown=3600)
        return "done"

    @task(autoretry_for=(KeyError,), max_retries=1, default_retry_delay=5)
    def automatic():
        raise KeyError

    first, second = tempus.submit(by_hand.s()), tempus.submit(automatic.s(), after=10)
    assert first.wait() == "done"
    assert starts(tempus.runs.get(first.id)) == [0, 3600, 7200]
    assert starts(tempus.runs.get(second.id)) == [10, 15]
    with pytest.raises(RunFailed, match="KeyError"):
        second.wait()


def test_waits_time_out_on_the_manual_clock(sandbox, task, tempus):
    work = task(name="work")(lambda: 7)
    handle, result = tempus.submit(work.s(), after="2h"), work.apply_async(countdown=9000)
    with pytest.raises(TimeoutError, match="pending"):
        handle.wait(timeout="1h")
    assert sandbox.now == at(3600)
    assert (handle.wait(), sandbox.now) == (7, at(7200))
    with pytest.raises(CeleryTimeout):
        result.get(timeout=1)
    assert (result.get(), sandbox.now) == (7, at(9000))


def test_calls_wait_until_the_test_lets_them_run(sandbox, task, tempus):
    @task(base=TempusTask)
    def add(a, b):
        return a + b

    single = task(base=SingletonTask, name="single")(lambda: None)
    total = task(name="total")(lambda numbers: sum(numbers))

    result = add.delay(1, 2)
    assert single.delay().id == single.delay().id
    assert tempus.runs.get(result.id).state == "queued"
    assert [(run.trigger, run.state) for run in sandbox.advance()] == [("call", "succeeded")] * 2
    assert result.get() == 3
    assert chord([add.s(1, 1), add.s(2, 2)], total.s()).delay().get() == 6


@pytest.mark.parametrize("protocol", [1, 2])
def test_a_body_can_play_a_timeout(sandbox, task, tempus, app, protocol):
    app.amqp.create_task_message = app.amqp.task_protocols[protocol]

    @task()
    def slow():
        raise SoftTimeLimitExceeded

    tempus.submit(slow.s())
    assert [run.state for run in sandbox.advance()] == ["timeout"]


def test_an_unknown_task_fails_its_run(sandbox, tempus):
    tempus.jobs.save({"name": "job", "task": "nowhere"})
    with pytest.raises(RunFailed, match="NotRegistered"):
        tempus.jobs.run("job").wait()


def test_mistakes_are_named(sandbox, task, monkeypatch):
    with pytest.raises(ValueError, match="cannot go back"):
        sandbox.advance(to="2029-01-01T00:00:00Z")
    with pytest.raises(ValueError, match="not both"):
        sandbox.advance(1, to="2031-01-01T00:00:00Z")

    monkeypatch.setattr("celery_tempus.testing.sandbox._MOST_STEPS", 20)
    again = task(name="again")(lambda: again.delay() and None)
    again.delay()
    with pytest.raises(RuntimeError, match="without a delay"):
        sandbox.advance()
