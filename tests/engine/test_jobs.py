from functools import partial

import pytest

from celery_tempus import Cron, Every, Job, Link, Retry
from celery_tempus.errors import InvalidInput, NotFound
from tests.support.driver import at, offsets, race


def test_every_field_comes_back_and_saving_again_replaces_the_job(driver):
    job = Job(
        name="report",
        task="work",
        args=[1],
        kwargs={"a": [2]},
        schedule=[Cron("0 3 * * *"), Every(hours=5)],
        timezone="Europe/Paris",
        queue="reports",
        priority=0,
        expires="90s",
        options={"headers": {"a": 1}},
        starts_at=at(0),
        ends_at=at(10**6),
        max_runs=9,
        jitter=0.5,
        catch_up="all",
        catch_up_limit=3,
        catch_up_window="2h",
        overlap="queue",
        retry=Retry(delays=[1, 2], on=KeyError),
        timeout=30,
        max_failures=2,
        then=[Link("other", delay=3)],
        description="Café 🎉",
        project="shop",
    )
    driver.jobs.save(job)
    stored = driver.jobs.get("shop/report")
    assert {field: getattr(stored, field) for field in Job.model_fields} == dict(job)
    assert stored.next_run_at == at(7200)

    driver.save("shop/report")
    [replaced] = driver.jobs.list()
    assert replaced.to_data() == {"name": "shop/report", "task": "work"}
    assert replaced.next_run_at is None


def test_a_missing_job_is_none_to_read_and_an_error_to_change(driver):
    driver.save("report")
    for name in ("reprot", "report ", "a\0b", "x" * 300):
        assert driver.jobs.get(name) is None
    for change in (driver.jobs.pause, driver.jobs.resume, driver.jobs.delete, driver.jobs.run):
        with pytest.raises(NotFound, match="did you mean 'report'"):
            change("reprot")


def test_save_many_saves_all_or_none_and_lists_them_by_name(driver):
    jobs = [{"name": f"job{number:04}", "task": "work"} for number in range(2100)]
    for bad in ({"name": "bad", "task": "work", "args": [{1}]}, jobs[0]):
        with pytest.raises(InvalidInput):
            driver.jobs.save_many([*jobs[:3], bad])
    assert driver.jobs.list() == []
    assert driver.jobs.save_many(reversed(jobs)) == 2100
    assert [job.name for job in driver.jobs] == [job["name"] for job in jobs]


def test_racing_saves_of_a_new_name_leave_one_job(make_driver):
    drivers = [make_driver() for _ in range(4)]
    race([partial(driver.save, every=60, args=[number]) for number, driver in enumerate(drivers)])
    assert [job.name for job in drivers[0].jobs] == ["job"]


def test_only_a_changed_schedule_moves_the_clock(driver):
    assert driver.save(every=60).next_run_at == at(60)
    assert driver.tick(45) == []
    assert driver.save(every="1m", args=[1], catch_up="all").next_run_at == at(60)
    driver.move_to(62)
    assert driver.save(every=60, args=[2]).next_run_at == at(60)
    assert [run.args for run in driver.tick(62)] == [[2]]
    assert driver.save(every=60, args=[3]).next_run_at == at(120)
    assert driver.save(every=100).next_run_at == at(162)


def test_a_changed_zone_moves_a_cron_job(driver):
    assert driver.save(schedule="0 3 * * *").next_run_at == at(3 * 3600)
    assert driver.save(schedule="0 3 * * *", timezone="Europe/Paris").next_run_at == at(2 * 3600)


def test_a_pause_survives_saves_and_resuming_replays_nothing(driver):
    driver.save(every=60, catch_up="all")
    driver.jobs.pause("job", reason="Stocktaking")
    job = driver.save(every=60, catch_up="all", paused=False)
    assert (job.paused, job.pause_reason, job.next_run_at) == (True, "Stocktaking", None)
    assert driver.tick(610) == []
    driver.jobs.resume("job")
    assert driver.tick(611) == []
    driver.move_to(661)
    driver.jobs.resume("job")  # it is not paused, so the instant that is due stays due
    driver.tick(661)
    assert offsets(driver.history()) == [660]


def test_deleting_cancels_what_has_not_started_and_keeps_the_history(driver):
    driver.save(every=60, overlap="allow")
    driver.tick(60)
    driver.jobs.run("job")
    running = driver.claim(*driver.dispatch())
    driver.jobs.run("job")
    [queued] = driver.dispatch()
    driver.jobs.run("job")
    driver.jobs.delete("job")
    assert driver.jobs.get("job") is None
    assert [run.state for run in driver.history()] == ["succeeded", "running", "cancelled", "cancelled"]
    assert driver.claim(queued) is None
    assert driver.finish(running)
    assert driver.tick(120) == []
