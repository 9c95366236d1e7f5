from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from celery_tempus.schedules import Cron, Timetable

from .helpers import NY, chain, utc


def test_an_hourly_schedule_fires_in_both_passes_of_a_repeated_hour():
    instants = chain(Cron("0 * * * *", "America/Los_Angeles"), utc("2027-11-07 07:30"), 3)
    assert instants == [utc("2027-11-07 08:00"), utc("2027-11-07 09:00"), utc("2027-11-07 10:00")]


@pytest.mark.parametrize(
    "expected", [("2027-03-13 21:04", "2027-03-14 20:04"), ("2027-11-06 20:04", "2027-11-07 21:04")]
)
def test_a_daily_schedule_keeps_its_wall_time_on_the_day_of_a_change(expected):
    before, after = map(utc, expected)
    assert chain(Cron("4 16 * * *", NY), before - timedelta(hours=12), 2) == [before, after]


@pytest.mark.parametrize("expr", ["4 16 * * *", "20 1 * * *", "20 2 * * *"])
def test_a_daily_schedule_fires_once_on_every_day_of_a_year(expr):
    start = datetime(2027, 1, 1, tzinfo=ZoneInfo(NY))
    days = [instant.astimezone(ZoneInfo(NY)).date() for instant in chain(Cron(expr, NY), start, 365)]
    assert days == [start.date() + timedelta(days=n) for n in range(365)]


@pytest.mark.parametrize(
    "after",
    [utc("2027-10-31 01:45"), datetime(2027, 10, 31, 3, 45, fold=1, tzinfo=ZoneInfo("Europe/Helsinki"))],
)
def test_a_search_from_the_second_pass_never_goes_back(after):
    assert Cron("30 * * * *", "Europe/Helsinki").next_after(after) == utc("2027-10-31 02:30")


def test_fixed_times_in_a_gap_become_one_firing_at_its_end():
    instants = chain(Cron("10 20,40 2 * * *", NY), utc("2027-03-14 00:00"), 2)
    assert instants == [utc("2027-03-14 07:00"), utc("2027-03-15 06:20:10")]


@pytest.mark.parametrize("cron", [Cron("0 2 * * *", NY, gap="skip"), Cron("*/20 2 * * *", NY)])
def test_a_gap_is_passed_over_when_skipped_or_following_real_time(cron):
    assert cron.next_after(utc("2027-03-14 00:00")) == utc("2027-03-15 06:00")


def test_a_schedule_that_only_matches_skipped_gaps_has_no_instant():
    assert Cron("30 2 * 3 sun#2", NY, gap="skip").next_after(utc("2027-01-01 00:00")) is None


def test_the_second_pass_is_kept_when_the_next_match_is_a_year_away():
    assert Cron("*/40 1 7 11 *", NY).next_after(utc("2027-11-07 05:50")) == utc("2027-11-07 06:00")


def test_stepping_forwards_and_looking_back_agree_over_a_half_hour_change():
    start, end = utc("2027-10-02 12:00"), utc("2027-10-03 12:00")
    timetable = Timetable([Cron("0 * * * *")], "Australia/Lord_Howe", start)
    instants = list(timetable.between(start, end))
    assert instants == chain(Cron("0 * * * *", "Australia/Lord_Howe"), start, 24)
    assert instants[2:4] == [utc("2027-10-02 14:30"), utc("2027-10-02 16:00")]
    for instant in instants:
        assert timetable.latest(start, instant + timedelta(minutes=59), 1) == [instant]
