from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_tempus.schedules import At, Cron, Every, Timetable, parse_instant

from .helpers import NY, chain, seeded, utc

ANCHOR = utc("2027-03-13 12:00")
HOUR = timedelta(hours=1)


def test_the_jobs_zone_applies_only_to_schedules_without_one():
    timetable = Timetable([Cron("0 9 * * *"), Cron("0 9 * * *", "Asia/Tokyo")], NY, ANCHOR)
    assert chain(timetable, ANCHOR, 2) == [utc("2027-03-13 14:00"), utc("2027-03-14 00:00")]


def test_schedules_that_meet_give_one_instant():
    timetable = Timetable([Cron("@hourly"), Every(hours=2), At(ANCHOR + 2 * HOUR)], "UTC", ANCHOR)
    assert chain(timetable, ANCHOR, 3) == [ANCHOR + n * HOUR for n in (1, 2, 3)]


def test_an_interval_extends_both_ways_from_the_anchor_in_real_time():
    timetable = Timetable([Every(days=1)], NY, ANCHOR)
    assert chain(timetable, ANCHOR - 30 * HOUR, 3) == [ANCHOR + n * HOUR for n in (-24, 0, 24)]


def test_a_fractional_interval_does_not_drift():
    later = ANCHOR + timedelta(days=30_000)
    timetable = Timetable([Every(seconds=0.1)], "UTC", ANCHOR)
    assert timetable.next_after(later + timedelta(milliseconds=250)) == later + timedelta(milliseconds=300)


@pytest.mark.parametrize("schedule", [Every(hours=1), Cron("10 * * * *")])
def test_naive_bounds_are_inclusive_wall_times_and_start_the_grid(schedule):
    bounds = parse_instant("2027-06-01 09:10"), parse_instant("2027-06-01 10:10")
    timetable = Timetable([schedule], NY, ANCHOR, *bounds)
    assert chain(timetable, ANCHOR, 5) == [utc("2027-06-01 13:10"), utc("2027-06-01 14:10")]


def test_one_shots_are_sorted_distinct_and_in_bounds():
    whens = ["2027-11-07 01:30", "2027-03-14 02:30", "2027-03-14T07:00Z", "2026-01-01", "9999-12-31 23:00"]
    timetable = Timetable([*map(At, whens), Cron("@daily")], NY, ANCHOR, starts_at=ANCHOR)
    assert timetable.one_shots() == [utc("2027-03-14 07:00"), utc("2027-11-07 05:30")]


def test_no_schedules_give_no_instants():
    timetable = Timetable([], "UTC", ANCHOR)
    assert timetable.next_after(ANCHOR) is None
    assert timetable.latest(ANCHOR, ANCHOR + HOUR, 5) == []


def test_between_excludes_its_start_and_includes_its_end():
    timetable = Timetable([Every(hours=1)], "UTC", ANCHOR)
    assert list(timetable.between(ANCHOR, ANCHOR + 2 * HOUR)) == [ANCHOR + HOUR, ANCHOR + 2 * HOUR]


class Counting(Timetable):
    searches = 0

    def next_after(self, instant):
        self.searches += 1
        return super().next_after(instant)


@pytest.mark.parametrize(
    ("schedule", "ends_at", "last"),
    [
        (Every(seconds=1), None, "2028-03-13 12:00"),
        (Cron("* * * * * *"), None, "2028-03-13 12:00"),
        (Cron("* * * * 1-6 *"), utc("2027-12-01 00:00"), "2027-06-30 23:59:59"),
    ],
)
def test_looking_back_over_millions_of_instants_takes_few_searches(schedule, ends_at, last):
    timetable = Counting([schedule], "UTC", ANCHOR, ends_at=ends_at)
    until = utc("2028-03-13 12:00")
    assert timetable.latest(ANCHOR, until, 100) == [utc(last) - timedelta(seconds=99 - n) for n in range(100)]
    assert timetable.count(ANCHOR, until, 50) == 50
    assert timetable.searches < 3000


@seeded
@given(
    schedules=st.lists(
        st.sampled_from(
            [Cron("*/7 * * * *"), Cron("*/2 5 2,3 * * *"), Every(seconds=1000.5), At("2027-03-13 20:00")]
        ),
        max_size=3,
    ),
    start=st.integers(0, 80_000),
    length=st.integers(-10, 90_000),
    limit=st.integers(0, 40),
)
def test_latest_and_count_agree_with_between(schedules, start, length, limit):
    timetable = Timetable(schedules, NY, ANCHOR)
    after = ANCHOR + timedelta(seconds=start)
    until = after + timedelta(seconds=length)
    instants = list(timetable.between(after, until))
    assert timetable.latest(after, until, limit) == (instants[-limit:] if limit else [])
    assert timetable.count(after, until, limit) == min(limit, len(instants))
