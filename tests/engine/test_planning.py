from datetime import timedelta

import pytest

from celery_tempus import At, Every
from celery_tempus.engine.jobs import planning
from tests.support.driver import at, offsets, race


def test_schedules_that_meet_give_one_run(driver):
    driver.save(schedule=[Every(seconds=20), "*/30 * * * * *", At(at(60))])
    for second in range(10, 70, 10):
        driver.tick(second)
    assert offsets(driver.history()) == [20, 30, 40, 60]


def test_bounds_are_inclusive_and_a_spent_job_stops(driver):
    driver.save("bounded", every=10, starts_at=at(25), ends_at=at(45))
    driver.save("twice", every=10, max_runs=2)
    for second in range(10, 70, 10):
        driver.tick(second)
    assert offsets(driver.history("bounded")) == [25, 35, 45]
    assert offsets(driver.history("twice")) == [10, 20]
    assert [job.next_run_at for job in driver.jobs] == [None, None]
    assert driver.save("twice", every=10, max_runs=2, args=[1]).next_run_at is None
    assert driver.save("twice", every=10, max_runs=3).next_run_at == at(70)


def test_jitter_delays_the_start_and_keeps_the_instant(driver):
    for number in range(5):
        driver.save(f"job{number}", every=60, jitter=30)
    assert driver.tick(60) == []
    starts = {run.due_at for run in driver.history()}
    assert len(starts) == 5
    assert all(at(60) < start < at(90) for start in starts)
    driver.move_to(90)
    assert offsets(driver.work(serving_since=60)) == [60] * 5


def test_a_one_shot_in_the_past_runs_at_once_and_only_once(driver):
    fields = {"schedule": At(at(-86400)), "catch_up": "none", "catch_up_window": 1}
    driver.save(**fields)
    driver.save(**fields, args=[1])
    assert offsets(driver.tick(100)) == [-86400]
    assert driver.save(**fields, args=[2]).next_run_at is None
    assert driver.tick(200) == []


def test_an_instant_that_has_run_is_not_counted_again_after_an_edit(driver):
    driver.save(schedule=At(at(5)), max_runs=2)
    driver.tick(5)
    driver.move_to(10)
    driver.save(schedule=[At(at(5)), At(at(50))], max_runs=2)
    driver.tick(10)
    driver.tick(50)
    assert offsets(driver.history(state="succeeded")) == [5, 50]
    assert driver.jobs.get("job").run_count == 2


def test_catch_up_runs_what_its_policy_says_and_one_row_counts_the_rest(driver):
    cases = {
        "latest": ({}, [300], (60, 240, "4 instants")),
        "all": ({"catch_up": "all"}, [60, 120, 180, 240, 300], None),
        "limit": ({"catch_up": "all", "catch_up_limit": 4}, [120, 180, 240, 300], (60, 60, "1 instant,")),
        "none": ({"catch_up": "none"}, [], (60, 300, "5 instants")),
        "window": ({"catch_up": "all", "catch_up_window": 100}, [240, 300], (60, 180, "3 instants")),
        "too old": ({"catch_up_window": 20}, [], (60, 300, "5 instants")),
    }
    for name, (fields, _, _) in cases.items():
        driver.save(name, every=60, **fields)
    started = driver.tick(330)
    for name, (_, ran, missed) in cases.items():
        assert offsets(run for run in started if run.job == name) == ran, name
        rows = driver.history(name, "missed")
        assert [(row.planned_at, row.missed_until) for row in rows] == (
            [(at(missed[0]), at(missed[1]))] if missed else []
        ), name
        assert all(row.reason.startswith(missed[2]) for row in rows), name
        assert driver.jobs.get(name).next_run_at == at(360)


def test_an_instant_within_the_grace_simply_runs(driver):
    driver.save(every=60, catch_up="none")
    driver.tick(69.9)
    driver.tick(130.1)
    assert [run.state for run in driver.history()] == ["succeeded", "missed"]


def test_a_year_of_a_per_second_job_leaves_a_handful_of_rows(driver):
    year = 365 * 86400
    driver.save("interval", every=1)
    driver.save("cron", schedule="* * * * * *")
    driver.move_to(year)
    driver.plan()
    for name in ("interval", "cron"):
        missed, *recent = driver.history(name)
        assert (missed.state, missed.planned_at, missed.missed_until) == ("missed", at(1), at(year - 11))
        assert offsets(recent) == list(range(year - 10, year + 1))


def test_a_run_planned_before_downtime_obeys_catch_up_too(driver):
    for policy in ("none", "latest", "all"):
        driver.save(policy, every=60, catch_up=policy, overlap="allow")
    driver.move_to(60)
    driver.plan()
    started = driver.tick(150)
    assert sorted((run.job, run.planned_at) for run in started) == [
        ("all", at(60)),
        ("all", at(120)),
        ("latest", at(120)),
    ]


def test_time_spent_on_a_burst_is_not_downtime(driver):
    size = planning.BATCH + 50
    job = {"task": "work", "schedule": "0 * * * *", "catch_up": "none"}
    driver.jobs.save_many({"name": f"job{number}", **job} for number in range(size))
    driver.move_to(3600)
    assert driver.store.write(planning.plan, at(3590), {}).jobs < size
    driver.move_to(3900)
    driver.plan(serving_since=3600)
    while driver.dispatch(serving_since=3600):
        pass
    assert [run.state for run in driver.history()] == ["queued"] * size


def test_racing_replicas_plan_and_take_each_instant_once(make_driver):
    first, *_ = replicas = [make_driver() for _ in range(4)]
    job = {"task": "work", "schedule": timedelta(seconds=1), "overlap": "allow"}
    first.jobs.save_many({"name": f"job{number}", **job} for number in range(20))
    taken = []
    for second in range(1, 6):
        first.move_to(second)
        race([replica.plan for replica in replicas])
        taken += [ticket.run_id for batch in race([each.dispatch for each in replicas]) for ticket in batch]
    runs = first.history()
    assert sorted(taken) == sorted(run.id for run in runs)
    assert len({(run.job, run.planned_at) for run in runs}) == len(runs) == 100
    assert {job.run_count for job in first.jobs} == {5}


def test_a_clock_that_is_set_back_fires_no_instant_twice(driver):
    driver.save(every=60)
    driver.tick(60)
    driver.move_to(30)
    assert driver.save(every=60, args=[1]).next_run_at == at(120)
    driver.sql(driver.store.tables.jobs.update().values(next_run_at=at(60)))
    assert driver.tick(60) == []
    assert offsets(driver.history()) == [60]


@pytest.mark.parametrize(("catch_up", "started"), [("none", []), ("latest", [3600])])
@pytest.mark.parametrize("repair", ["by a save", "by hand"])
def test_catch_up_decides_what_a_repaired_job_runs(driver, catch_up, started, repair):
    driver.save(every=60, catch_up=catch_up)
    stored = driver.store.tables.jobs
    driver.sql(stored.update().values(call_json="{"))
    driver.move_to(60)
    assert driver.plan(serving_since=0)
    driver.move_to(3630)
    if repair == "by a save":
        driver.save(every=60, catch_up=catch_up)
    else:
        driver.sql(stored.update().values(call_json='{"task": "work"}'))
    driver.plan(serving_since=0)
    assert offsets(driver.work(serving_since=0)) == started
    assert offsets(driver.history(state="missed")) == [60]


def test_a_one_shot_does_not_fire_again_when_its_row_is_gone_and_the_schedule_changes(driver):
    driver.save(schedule=[At(at(60)), "0 3 * * *"])
    assert offsets(driver.tick(60)) == [60]
    driver.sql(driver.store.tables.runs.delete())
    driver.move_to(100)
    driver.save(schedule=[At(at(60)), At(at(90)), "0 4 * * *"])
    assert offsets(driver.tick(100)) == [90]


def test_a_run_that_expires_does_not_count_toward_max_runs(driver):
    driver.save(every=60, max_runs=1, expires=5)
    driver.move_to(60)
    driver.plan()
    (ticket,) = driver.dispatch()
    driver.move_to(70)
    assert driver.claim(ticket) is None
    assert offsets(driver.tick(120) + driver.tick(180)) == [120]


def test_a_catch_up_with_large_arguments_is_planned_in_parts(driver, monkeypatch):
    monkeypatch.setattr(planning, "MOST_BYTES", 3500)
    driver.save(every=60, catch_up="all", catch_up_limit=8, args=["x" * 1000])
    driver.move_to(630)
    driver.store.write(planning.plan, at(620), {})
    assert offsets(driver.history(state="pending")) == [180, 240, 300]
    assert offsets(driver.tick(630)) == list(range(180, 660, 60))
    assert offsets(driver.history(state="missed")) == [60]


def test_a_pruned_one_shot_stays_done_however_many_earlier_ones_are_added(driver):
    driver.save(schedule=At(at(60)))
    assert offsets(driver.tick(60)) == [60]
    for now, seconds, new in (
        (100, [30, 60], [30]),
        (110, [10, 30, 60], [10]),
        (120, [5], [5]),
        (130, [5, 60], []),
    ):
        driver.sql(driver.store.tables.runs.delete())
        driver.move_to(now)
        driver.save(schedule=[At(at(second)) for second in seconds])
        assert offsets(driver.tick(now)) == new


@pytest.mark.parametrize(
    ("backfilled", "missed", "caught_up"),
    [((60, 300), [], []), ((60, 120), [(180, 240)], [300]), ((120, 120), [(60, 60), (180, 240)], [300])],
)
def test_instants_that_were_backfilled_during_downtime_are_not_missed(driver, backfilled, missed, caught_up):
    driver.save(every=60)
    driver.move_to(330)
    driver.jobs.backfill("job", *map(at, backfilled))
    driver.work()
    assert offsets(driver.tick(330)) == caught_up
    rows = driver.history(state="missed")
    assert [(row.planned_at, row.missed_until) for row in rows] == [(at(a), at(b)) for a, b in missed]
    assert [int(row.reason.split()[0]) for row in rows] == [(b - a) // 60 + 1 for a, b in missed]
    assert driver.jobs.get("job").run_count == len(caught_up)
    assert offsets(driver.tick(360)) == [360]


def test_a_pause_does_not_call_backfilled_instants_missed(driver):
    driver.save(every=60)
    driver.move_to(330)
    driver.jobs.backfill("job", at(60), at(300))
    driver.jobs.pause("job")
    assert driver.history(state="missed") == []
