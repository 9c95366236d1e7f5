"""Jobs with calendars and rules. The driver starts on Tuesday, 1 January 2030."""

from datetime import date
from unittest.mock import patch

import pytest

from celery_tempus import Calendar, Every
from celery_tempus.engine.jobs import calendars, imported_last_runs
from celery_tempus.errors import InvalidInput
from celery_tempus.schedules import calendars as days
from celery_tempus.schedules.rolling import SEARCHED_YEARS
from tests.support.driver import at

HOUR, DAY = 3600, 86_400
TENTH = "0 9 10 * *"  # a Thursday


def january(day, hour=9):
    return (day - 1) * DAY + hour * HOUR


def live(driver, until):
    """Let time pass with a beat that is always up."""
    while (due := driver.jobs.get("job").next_run_at) and due <= at(until):
        driver.clock.moment = max(due, driver.clock.moment)
        driver.plan(serving_since=0)
        driver.work(serving_since=0)
    driver.move_to(until)


def history(driver):
    return [(f"{run.planned_at:%m-%d %H}", run.state) for run in driver.history("job")]


def closed(roll):
    return Calendar(closed=["2030-01-10"], roll=roll)


@pytest.fixture
def announce(monkeypatch, cleanup):
    """Add a holiday, as a newer version of the package would."""

    def announce(day):
        monkeypatch.setattr(days, "holidays_of", lambda *_: {day: "A new holiday"})
        days._step.cache_clear()

    cleanup.callback(days._step.cache_clear)
    return announce


def test_instants_that_meet_give_one_run_and_a_backfill_finds_them(driver):
    driver.save(schedule="0 9,17 * * fri-sun", calendar={"roll": "previous"})
    live(driver, january(8))
    assert history(driver) == [("01-04 09", "succeeded"), ("01-04 17", "succeeded")]
    made = driver.jobs.backfill("job", "2029-12-27", "2030-01-08")
    assert [f"{driver.runs.get(run.id).planned_at:%d %H}" for run in made] == ["28 09", "28 17"]


@pytest.mark.parametrize("later", [closed("next"), None])
def test_an_instant_that_has_run_does_not_run_again_on_its_new_day(driver, later):
    driver.save(schedule=TENTH, calendar=closed("previous"))
    live(driver, january(9, 12))
    driver.save(schedule=TENTH, calendar=later)
    driver.jobs.pause("job")
    driver.jobs.resume("job")
    live(driver, january(31))
    assert history(driver) == [("01-09 09", "succeeded")]
    assert driver.jobs.get("job").next_run_at.month == 2


def test_a_first_calendar_does_not_repeat_an_instant(driver):
    driver.save(schedule=TENTH)
    live(driver, january(10, 12))
    driver.save(schedule=TENTH, calendar=closed("next"))
    live(driver, january(31))
    assert history(driver) == [("01-10 09", "succeeded")]


@pytest.mark.parametrize("saved", [0, january(9, 11)])
@pytest.mark.parametrize("before", [None, closed("next")])
@pytest.mark.parametrize(("catch_up", "state"), [("latest", "succeeded"), ("none", "missed")])
def test_an_instant_that_moves_into_the_past_is_left_to_catch_up(driver, saved, before, catch_up, state):
    driver.move_to(saved)
    driver.save(schedule=TENTH, calendar=before, catch_up=catch_up)
    live(driver, january(9, 12))
    driver.save(schedule=TENTH, calendar=closed("previous"), catch_up=catch_up)
    live(driver, january(31))
    assert history(driver) == [("01-09 09", state)]


def test_an_instant_that_moves_onto_one_that_has_run_is_not_counted_twice(driver):
    driver.save(schedule="0 9 9,10 * *")
    live(driver, january(9, 12))
    driver.save(schedule="0 9 9,10 * *", calendar=closed("previous"))
    live(driver, january(31))
    assert (history(driver), driver.jobs.get("job").run_count) == ([("01-09 09", "succeeded")], 1)


def test_a_new_job_makes_up_for_nothing_but_keeps_what_a_correction_moves_ahead(driver):
    driver.move_to(january(9, 12))
    assert driver.save(schedule=TENTH, calendar=closed("previous")).next_run_at.month == 2
    calendars.apply_holidays(driver.store)
    assert driver.save(schedule=TENTH, calendar=closed("previous"), queue="other").next_run_at.month == 2
    assert driver.save(schedule=TENTH, calendar=closed("next")).next_run_at == at(january(11))


def test_a_pause_is_not_made_up_for_and_a_past_one_shot_runs_once(driver):
    driver.move_to(january(8, 12))
    driver.save(schedule=["0 9 * * *", {"at": "2030-01-05T10:00"}], calendar={"roll": "next"}, catch_up="all")
    live(driver, january(9, 12))
    driver.jobs.pause("job")
    driver.move_to(january(16, 12))
    driver.jobs.resume("job")
    live(driver, january(17, 12))
    assert [when for when, _ in history(driver)] == ["01-07 10", "01-09 09", "01-17 09"]


@pytest.mark.parametrize(
    ("roll", "is_restarted", "expected"),
    [("previous", True, "01-09 09"), ("next", True, "01-11 09"), ("next", False, "01-11 09")],
)
def test_newer_holidays_move_the_next_instant(driver, announce, roll, is_restarted, expected):
    driver.save(schedule=TENTH, calendar={"country": "US", "roll": roll})
    announce(date(2030, 1, 10))
    if is_restarted:
        calendars.apply_holidays(driver.store)
        assert f"{driver.jobs.get('job').next_run_at:%m-%d %H}" == expected
    live(driver, january(31))
    assert history(driver) == [(expected, "succeeded")]


def test_newer_holidays_do_not_repeat_an_instant(driver, announce):
    driver.save(schedule=TENTH, calendar={"country": "US", "roll": "next"})
    live(driver, january(10, 12))
    announce(date(2030, 1, 10))
    calendars.apply_holidays(driver.store)
    live(driver, january(31))
    assert history(driver) == [("01-10 09", "succeeded")]


def test_catch_up_counts_business_days(driver):
    driver.save(schedule="0 9 * * *", calendar={"country": "US"})
    driver.tick(january(7, 12))
    missed, ran = driver.history("job")
    assert (missed.reason[:10], ran.planned_at) == ("3 instants", at(january(7)))


def test_what_another_scheduler_left_undone_is_caught_up(driver):
    driver.move_to(january(10, 12))
    driver.save(schedule="0 9 * * *", calendar={})
    driver.store.write(imported_last_runs.count_from, {"job": at(january(9))})
    driver.tick(january(10, 12))
    assert history(driver) == [("01-10 09", "succeeded")]


@pytest.mark.parametrize("hour", [0, 9])
def test_a_rule_counts_the_instant_at_which_its_job_starts(driver, hour):
    driver.save(schedule=f"FREQ=DAILY;INTERVAL=2;BYHOUR={hour};COUNT=2", starts_at=at(january(10, hour)))
    live(driver, january(31))
    assert [when for when, _ in history(driver)] == [f"01-10 0{hour}", f"01-12 0{hour}"]


def test_rules_without_a_start_each_count_from_their_own_job(driver):
    for name, saved in (("early", 0), ("late", january(1, 12))):
        driver.move_to(saved)
        driver.save(name, schedule="FREQ=DAILY;BYHOUR=9;COUNT=2")
        driver.plan()
        driver.work()
    driver.tick(january(2))
    assert [job.next_run_at for job in driver.jobs] == [None, at(january(3))]


@pytest.mark.parametrize(
    "schedule", ["0 9 * * sat,sun", "0 9 25 12 *", {"at": "2030-01-05"}, "FREQ=WEEKLY;BYDAY=SA"]
)
def test_a_calendar_that_drops_every_instant_is_refused(driver, schedule):
    with pytest.raises(InvalidInput, match="calendar: the job never fires"):
        driver.save(schedule=schedule, calendar={"country": "US"})


def test_so_is_one_that_drops_every_instant_of_one_repeating_schedule(driver):
    with pytest.raises(InvalidInput, match=r"calendar: .*0 9 \* \* sat.* never fires"):
        driver.save(schedule=["*/5 * * * *", "0 9 * * sat"], calendar={})


@pytest.mark.parametrize(
    "schedule",
    [
        [{"at": "2030-01-05"}, {"at": "2030-01-07"}],
        [{"at": "2030-01-05"}, {"every": "1d"}],
        "FREQ=YEARLY",
        "FREQ=MONTHLY;BYMONTHDAY=1;COUNT=2",
        "FREQ=MONTHLY;BYMONTHDAY=1;INTERVAL=12",
    ],
    ids=str,
)
def test_a_calendar_that_leaves_some_instants_is_not_refused(driver, schedule):
    assert driver.save(schedule=schedule, calendar={"country": "US"}).calendar


def test_a_schedule_whose_instants_are_all_dropped_is_searched_once_for_all_that_are_missed(driver):
    driver.move_to(january(5))
    job = driver.save(schedule=["0 9 * * *", {"every": "7d"}], calendar={})
    with patch.object(Every, "_next", autospec=True, side_effect=Every._next) as asked:
        assert job.timetable("UTC", job.anchor).count(at(january(5)), at(january(12)), 100) == 5
    assert asked.call_count < 2 * 52 * SEARCHED_YEARS
